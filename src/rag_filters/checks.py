"""Checks of option values, with errors that name the option and the value."""

import math
from numbers import Integral, Real


def check_choice(name: str, value: object, *choices: object) -> None:
    """Require one of a few values."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}.")


def check_count(name: str, value: object, least: int) -> None:
    """Require a whole number."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, got {value!r}.")


def check_number(name: str, value: object, low: float, high: float = math.inf, *, ends: bool = True) -> None:
    """Require a finite number in a range, with or without the range's ends."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and (low <= number <= high if ends else low < number < high)):
        lower = f"at least {low:g}" if ends else f"above {low:g}"
        upper = "" if math.isinf(high) else f" and at most {high:g}" if ends else f" and below {high:g}"
        raise ValueError(f"{name} must be a number {lower}{upper}, got {value!r}.")
