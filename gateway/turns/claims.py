"""Finding the checkable claims in a text: dates, amounts and identifiers. The time is linear in the text."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

Day = tuple[int | None, int, int]  # year, month, day

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?\b", r"(?:,? (?P<y>\d{4})\b)?"
_TIME = r"(?:T\d\d:\d\d[\d:.+Z-]{0,20})?"
_FLAGS = re.ASCII | re.IGNORECASE
DATES = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        rf"(?<![\w-])(?P<y>\d{{4}})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?){_TIME}(?!\w|-\w)",
        r"(?<![\w./-])(?P<m>\d\d?)[-/.](?P<d>\d\d?)[-/.](?P<either>)(?P<y>\d{4})(?!\w)",
        r"(?<!\d)(?:(?P<y>\d{4}) ?年 ?)?(?P<m>\d\d?) ?月 ?(?P<d>\d\d?) ?[日号]",
        rf"\b{_MONTH}\.? {_DAY}{_YEAR}",
        rf"(?<![\w-]){_DAY} (?:of )?{_MONTH}{_YEAR}",
    )
]
_DIGITS = r"\d{1,30}+(?:[.,]\d{1,30}+){0,10}+"
_CODES = "USD|EUR|GBP|CNY|RMB|JPY|CHF|CAD|AUD|INR"
NUMBER = re.compile(rf"(?<!\d){_DIGITS}", re.ASCII)
AMOUNT = re.compile(
    rf"(?:[$€£¥₹]|\b(?:{_CODES})) ?{_DIGITS}"
    rf"|(?<![\w.,-]){_DIGITS} ?(?:[$€£¥₹元块]|[美欧日]元|(?:{_CODES}|dollars?|euros?|pounds?|yuan|yen)\b)"
    r"|(?<![\w.,-])\d{1,30}+(?:,\d{3}){0,10}+\.\d\d(?!\w|\.\d| ?%)",
    _FLAGS,
)
TOKEN = re.compile(r"#?[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++)*+")
# 3, 3-5, 21st, 24h, 10am, 30-day, 2FA
QUANTITY = re.compile(r"\d{1,4}(?:-\d{1,4})?(?:-?[a-z]{1,12}|[A-Z]{1,3}(?<=[AP]M|FA|[KMGT]B))?(?:-[a-z]{1,12}){0,3}")
DASHES = dict.fromkeys([0x2010, 0x2011, 0x2012, 0x2013], "-")


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(DASHES)


def take_dates(text: str) -> tuple[dict[str, set[Day]], str]:
    """Each date with the days that it may mean, and the text without them."""
    found: dict[str, set[Day]] = {}

    def take(match: re.Match[str]) -> str:
        parts = match.groupdict()
        year, day = int(parts["y"]) if parts["y"] else None, int(parts["d"])
        month = MONTHS.index(parts["name"][:3].lower()) + 1 if "name" in parts else int(parts["m"])
        readings = {(month, day), (day, month)} if "either" in parts else {(month, day)}
        if days := {(year, m, d) for m, d in readings if 1 <= m <= 12 and 1 <= d <= 31}:
            found[match[0]] = days
        return " " if days else match[0]

    for pattern in DATES:
        text = pattern.sub(take, text)
    return found, text


def take_amounts(text: str) -> tuple[dict[str, set[Decimal]], str]:
    return {match[0]: set(numbers(match[0])) for match in AMOUNT.finditer(text)}, AMOUNT.sub(" ", text)


def numbers(text: str) -> Iterator[Decimal]:
    """Each number, read with either a point or a comma as its decimal mark where that is well-formed."""
    for match in NUMBER.finditer(text):
        for mark, separator in (".,", ",."):
            whole, _, fraction = match[0].partition(mark)
            first, *groups = whole.split(separator)
            thousands = len(fraction) == 3 and mark == ","
            if all(len(group) == 3 for group in groups) and (fraction or "0").isdecimal() and not thousands:
                yield Decimal(f"{first}{''.join(groups)}.{fraction or 0}")
                break


def identifiers(text: str) -> Iterator[str]:
    for token in TOKEN.findall(text):
        if len(token) > 2 and any(map(str.isdigit, token)) and not QUANTITY.fullmatch(token):
            yield token
