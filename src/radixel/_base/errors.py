"""The package's exception and warning classes, and parameter validation."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """Invalid data or an invalid parameter. The message gives the location and a remedy."""


class RadixelWarning(UserWarning):
    """A warning that a result may be misleading. The message gives the reason."""


def validate_positive_int(name: str, value: object, alternatives: str = "") -> int:
    """Return the `value` of parameter `name` as an int, or raise InputError unless it is >= 1.

    `alternatives` lists other accepted values for the message, for example ' or "auto"'.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a positive integer{alternatives}, got {value!r}.")
    return int(value)


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the `value` of parameter `name`, or raise InputError unless it is in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value
