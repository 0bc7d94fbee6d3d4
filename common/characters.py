"""Characters that a model reads and a person does not see."""

import unicodedata

# Letters and marks that draw nothing, which their Unicode category does not give away.
BLANK = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0") | {
    chr(code) for span in (range(0x180B, 0x1810), range(0xFE00, 0xFE10), range(0xE0000, 0xE1000)) for code in span
}


def is_hidden(character: str) -> bool:
    return character in BLANK or (unicodedata.category(character) in ("Cf", "Cc", "Co") and character not in "\n\r\t")
