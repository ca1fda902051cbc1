"""Records of the preprocessing that a reader applied, which a fitted model repeats on new rows."""

from typing import NamedTuple


class MissingCodeRule(NamedTuple):
    """Integer `codes` that mark a missing cell in the named `variables`."""

    variables: tuple[str, ...]
    codes: tuple[int, ...]


class Assay(NamedTuple):
    """A group of variables that were measured together and share a sequencing depth."""

    variables: tuple[str, ...]
    total: float  # the median of the non-zero row totals


class CollapseRule(NamedTuple):
    """A mapping that sums features to their taxa at a taxonomic `rank`."""

    rank: str
    features: tuple[str, ...]
    taxa: tuple[str, ...]  # the taxon of each feature, or "" for an excluded feature
    excluded_names: tuple[str, ...] = ()  # taxa, at any rank, that only excluded features have


class Rules(NamedTuple):
    """All the preprocessing rules of one table."""

    disabled_guesses: tuple[str, ...] = ()  # disabled reader heuristics, from `KEEP_CHOICES`
    codes: tuple[MissingCodeRule, ...] = ()
    assays: tuple[Assay, ...] = ()
    collapse: CollapseRule | None = None
