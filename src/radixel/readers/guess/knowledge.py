"""The layouts, platforms, answer scales and formats that `knowledge.toml` lists."""

import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

KNOWN: dict[str, Any] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.IGNORECASE) is not None


def matching(pattern: str, texts: "pl.Series") -> "pl.Series":
    """One search of all the texts, which is far quicker than one for each."""
    return texts.str.contains(f"(?i)^(?:{pattern})$").fill_null(False)
