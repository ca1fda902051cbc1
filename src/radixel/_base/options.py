"""Metadata that exposes a field of an options record as a command-line option."""

from typing import NamedTuple


class Option(NamedTuple):
    """The metavar, help text and numeric bounds of a command-line option."""

    metavar: str
    help: str
    min: int | None = None
    max: int | None = None


# The values of --keep. Each disables one automatic interpretation of the input by the readers.
KEEP_CHOICES = (
    "layout",
    "codes",
    "text",
    "lists",
    "fractions",
    "ranks",
    "failed",
    "haploid",
    "alleles",
    "sex-chromosomes",
    "indices",
)
