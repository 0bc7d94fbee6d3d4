from decimal import Decimal


def dollars(cost: Decimal | float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.4f}" if cost >= 0.0001 else "under $0.0001"


def count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"
