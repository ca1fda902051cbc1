"""Leaving out the chromosomes that would make clusters of the sexes, or of maternal lines."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from radixel._base.text import format_list
from radixel.readers.options import ReadOptions
from radixel.readers.variables import normalize_chromosome, parse_loci
from radixel.table.recoding import compute_name_mask
from radixel.table.table import Table

_NAMED = {"X", "Y", "XY", "Z", "W", "M", "MT", "PAR1", "PAR2"}
_NUMBERED = {"23", "24", "25", "26"}  # PLINK's codes for X, Y, XY and MT
_ALIASES = {"NC_000023": "X", "NC_000024": "Y", "NC_012920": "MT", "MITO": "MT", "MTDNA": "MT"}
_ALIASES |= {"MITOCHONDRION_GENOME": "MT"}


def with_autosomes(table: Table, options: ReadOptions) -> Table:
    if "sex-chromosomes" in options.keep_flags or options.model:
        return table
    chromosomes = [own for own, _ in parse_loci(table)]
    sizes = Counter(chromosomes)
    present = {
        own: _ALIASES.get(
            name := re.sub(r"(?<=^[XY])_.*|\.\d+$", "", normalize_chromosome(own)), name
        )
        for own in sizes
    }
    names, apart = set(present.values()), set(_NAMED)
    if names & {"IX", "XI"}:  # among Roman numerals, X is ten
        apart.remove("X")
    if not names & _NAMED and not any(own.isdecimal() and int(own) > 26 for own in names):
        of = {name: sizes[own] for own, name in present.items()}
        # Y and the others have far fewer variants than X, as a species' last autosomes do not.
        if all(of.get(name, 0) <= of.get("23", 0) / 2 + 1 for name in _NUMBERED - {"23"}):
            apart |= _NUMBERED
    found = [own for own, name in present.items() if name in apart]
    if not found or (left := compute_name_mask(chromosomes, found)).mean() > 0.9:
        return table
    note = (
        f"Left out {left.sum():,} variants on the sex chromosomes or mitochondria, "
        f"{format_list(found)} (else --keep sex-chromosomes)."
    )
    return replace(table.with_columns(np.flatnonzero(~left).tolist()), notes=(*table.notes, note))
