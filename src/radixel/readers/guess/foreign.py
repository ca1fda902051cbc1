"""Formats that would be misread as text, and are refused by name."""

import re
from pathlib import Path

from radixel._base.errors import InputError
from radixel.readers.files import get_format_suffix
from radixel.readers.guess.knowledge import KNOWN


def refuse_foreign(path: Path, data: bytes) -> None:
    suffix, start = get_format_suffix(path).lstrip("."), data[: 2**18].decode("latin-1")
    for entry in KNOWN["foreign"]:
        looks_so = "start" in entry and re.match(entry["start"], start, re.IGNORECASE)
        if looks_so or suffix in entry.get("suffixes", ()):
            raise InputError(
                f"This is {entry['name']}, which radixel does not read. Convert it with "
                f"{entry['convert']}. If it is a plain table after all, use --format text."
            )
