"""Conversion of HapMap tables, which have one row per variant and genotype calls as letters."""

import numpy as np
import polars as pl

from radixel._base.errors import InputError
from radixel.readers.guess.knowledge import matches
from radixel.readers.raw_table import RawTable
from radixel.table.schema import ALLELES_ANNOTATION
from radixel.table.table import Table

_MISSING_CALL = -127
_METADATA_HEADER_PATTERN = r"strand|assembly\W?|center|protlsid|assaylsid|panel(lsid)?|qccode"
_ALLELES = "ACGT+-"
_IUPAC_GENOTYPES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "0": "+-"}
_GENOTYPES = [first + second for first in _ALLELES for second in _ALLELES]
_GENOTYPE_BY_TOKEN = {
    **{
        token: genotype
        for genotype in _GENOTYPES
        for token in (genotype, "/".join(genotype), "|".join(genotype))
    },
    **{allele: 2 * allele for allele in _ALLELES},
    **_IUPAC_GENOTYPES,
}


def build_hapmap_table(raw_table: RawTable) -> Table:
    """Count, for each sample, the copies of each listed allele except the first of its variant.

    A call that contains an allele not listed for the variant is missing.
    """
    column_names = raw_table.column_names
    metadata_indices = [
        j for j, name in enumerate(column_names[:11]) if matches(_METADATA_HEADER_PATTERN, name)
    ]
    # The standard layout has 11 columns before the samples; the first 4 are always present.
    first_sample = 11 if len(metadata_indices) > 4 else max(metadata_indices, default=3) + 1
    sample_indices = range(first_sample, len(column_names))
    token_codes = [_GENOTYPES.index(genotype) for genotype in _GENOTYPE_BY_TOKEN.values()]
    cells = pl.concat(
        [raw_table.get_text_column(j) for j in sample_indices] or [pl.Series(dtype=pl.String)]
    )
    genotype_codes = cells.str.to_uppercase().replace_strict(
        list(_GENOTYPE_BY_TOKEN), token_codes, default=len(_GENOTYPES), return_dtype=pl.UInt8
    )
    if not (genotype_codes < len(_GENOTYPES)).any() or (cells.str.contains("^[12]$")).any():
        raise InputError(
            "A HapMap table requires genotype calls as letters, such as AG or R. For numeric "
            "calls, use --keep layout --observations columns --drop 2-11."
        )
    # Indices into _ALLELES, of shape (n_samples, n_variants). An unrecognised call has the first
    # allele len(_ALLELES).
    first_allele, second_allele = np.divmod(
        genotype_codes.to_numpy().reshape(len(sample_indices), -1), len(_ALLELES)
    )
    variant_names, chromosomes, positions = (
        raw_table.get_text_column(j).fill_null("").to_list() for j in (0, 2, 3)
    )
    source_rows, variables, allele_pairs = [], [], []
    is_listed = np.zeros((len(raw_table), len(_ALLELES) + 1), bool)
    for row, allele_text in enumerate(
        raw_table.get_text_column(1).fill_null("").str.to_uppercase()
    ):
        alleles = [allele for allele in allele_text.split("/") if allele in tuple(_ALLELES)]
        if not alleles:  # Infer the alleles from the nucleotides in the calls.
            is_called = first_allele[:, row] < len(_ALLELES)
            observed = np.union1d(first_allele[is_called, row], second_allele[is_called, row])
            alleles = [_ALLELES[i] for i in observed if i < 4] or ["A"]
        is_listed[row, [_ALLELES.index(allele) for allele in alleles]] = True
        for counted_allele in alleles[1:] or ["0"]:
            source_rows.append(row)
            suffix = f":{counted_allele}" if len(alleles) > 2 else ""
            variables.append(variant_names[row] + suffix)
            allele_pairs.append(f"{counted_allele}/{alleles[0]}")
    counted_indices = np.array([_ALLELES.find(pair[0]) for pair in allele_pairs])
    first_allele, second_allele = first_allele[:, source_rows], second_allele[:, source_rows]
    dosages = (first_allele == counted_indices).astype(np.int8) + (second_allele == counted_indices)
    is_valid = is_listed[source_rows, first_allele] & is_listed[source_rows, second_allele]
    dosages[~is_valid] = _MISSING_CALL
    return Table(
        dosages,
        column_names[first_sample:],
        variables,
        missing_codes=(_MISSING_CALL,),
        annotations={
            "position": [f"{chromosomes[i]}:{positions[i]}" for i in source_rows],
            ALLELES_ANNOTATION: allele_pairs,
        },
        kind="ordinal",
        notes=tuple(raw_table.notes),
    )
