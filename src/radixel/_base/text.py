"""Formatting of user-supplied names for messages."""

from collections.abc import Iterable
from itertools import islice


def format_list(items: Iterable[object], max_items: int = 5) -> str:
    """Quote and join the first `max_items` items, and append " and more" if any are omitted."""
    quoted = [repr(truncate_middle(str(item), 60)) for item in islice(items, max_items + 1)]
    suffix = " and more" if len(quoted) > max_items else ""
    return ", ".join(quoted[:max_items]) + suffix


def truncate_middle(name: str, max_length: int) -> str:
    """Replace the middle of `name` with "..." if it is longer than `max_length`.

    The suffix is preserved because the items of one survey question differ only at the end.
    """
    half_length = (max_length - 3) // 2
    return name if len(name) <= max_length else f"{name[:half_length]}...{name[-half_length:]}"
