"""Normalised comparison keys for text, used to read files and to match fitted categories."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_MAX_CACHED_TEXTS = 32


def compute_text_keys(
    texts: "Sequence[str] | pl.Series", *, normalize_punctuation: bool = True
) -> "pl.Series":
    """Return a key for each text that ignores Unicode form, whitespace, case and a final full stop.

    If `normalize_punctuation` is true, the keys also ignore variants of dashes and quotes.
    """
    import polars as pl

    if len(texts) > _MAX_CACHED_TEXTS:
        return _normalize_texts(texts, normalize_punctuation)
    key_by_text = _get_cached_keys(frozenset(texts), normalize_punctuation)
    return pl.Series(values=[key_by_text[text] for text in texts], dtype=pl.String)


@lru_cache(maxsize=256)
def _get_cached_keys(texts: frozenset[str], normalize_punctuation: bool) -> dict[str, str]:
    """Return the key of each text in a small set.

    Survey columns often share one set of categories, and Polars compiles each regular expression
    again on every call.
    """
    return dict(zip(texts, _normalize_texts([*texts], normalize_punctuation), strict=True))


def _normalize_texts(
    texts: "Sequence[str] | pl.Series", normalize_punctuation: bool
) -> "pl.Series":
    """Compute the keys of `compute_text_keys` without the cache."""
    import polars as pl

    text = pl.first()
    if normalize_punctuation:
        text = text.str.replace_all(r"\s*[\p{Pd}\u{2212}]\s*", "-")
        text = text.str.replace_all(r"""[\p{Pi}\p{Pf}"`\u{b4}\u{201a}\u{201e}\u{2032}]""", "'")
    text = text.str.normalize("NFKC").str.to_lowercase()
    key = text.str.replace_all(r"\s+", " ").str.strip_chars().str.strip_suffix(".")
    return pl.Series(values=texts, dtype=pl.String).to_frame().select(key).to_series()


def compute_category_keys(labels: Sequence[str]) -> list[str]:
    """Return text keys that also ignore type conversions: "01", "1.0" and "True" all give "1"."""
    keys = [{"false": "0", "true": "1"}.get(key, key) for key in compute_text_keys(labels)]
    return [re.sub(r"^0*(\d+)(\.0*)?$", r"\1", key) for key in keys]
