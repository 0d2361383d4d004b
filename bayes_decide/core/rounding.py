"""Numbers that a person can read at a glance."""

import math
from collections.abc import Iterable


def roundest(low: float, high: float) -> float:
    """The number of fewest digits from `low` up to, but short of, `high`; or `low` if there is no other."""
    if low <= 0 < high:
        return 0.0
    first = math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    for power in range(first, first - 16, -1):
        for step in (10.0**power, 5 * 10.0 ** (power - 1)):
            middle = round((low + high) / 2 / step)
            for count in (middle, middle - 1):
                if low <= (value := float(f"{count * step:.15g}")) < high:
                    return value
    return low


def are_years(values: Iterable[float]) -> bool:
    return all(1900 <= value <= 2100 for value in values)


def plain_number(value: float, digits: int = 15, *, is_year: bool = False) -> str:
    """With commas between thousands, unless it is a year."""
    value = float(value) if abs(value) >= 10**digits else float(f"{value:.{digits}g}")
    return f"{value:{'' if is_year else ','}.{max(digits, 15) if abs(value) < 1e15 else digits}g}"
