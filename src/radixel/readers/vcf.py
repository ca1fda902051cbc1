"""Reader for VCF and BCF files, with one variable for the dosage of each alternative allele."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel._base.types import BoolArray, IntArray
from radixel.readers.files import check_fits_in_memory
from radixel.readers.options import ReadOptions
from radixel.readers.variables import normalize_chromosome
from radixel.table.rules import Rules
from radixel.table.table import Table

_MISSING_CALL = -127
_PLOIDY_SAMPLE_SIZE = 20  # calls per record from which the modal ploidy is estimated
_BGZF_EOF_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
# An overlapping upstream deletion, and the gVCF symbols for an unspecified allele.
_PLACEHOLDER_ALLELES = ("*", "<*>", "<NON_REF>")
# cyvcf2's codes for a missing allele, and for the padding of a call with a lower ploidy.
_MISSING_ALLELE = -1
_PADDING_ALLELE = -2

# Maps (chromosome, position) to the (name, REF, ALT) of each fitted variable at that site.
type _VariablesBySite = dict[tuple[str, str], list[tuple[str, str, str]]]


class AlleleVariable(NamedTuple):
    """A variable's name, and the indices of the record's alleles that it counts (0 is REF)."""

    name: str
    allele_indices: list[int]


def read_vcf(path: Path, options: ReadOptions) -> Table:
    """Read allele dosages from the GT field. A call with any missing allele is missing."""
    cyvcf2 = import_optional("cyvcf2", "genetics")
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    _check_bgzf_eof(path)
    reader = cyvcf2.VCF(str(path))
    keep_flags = options.keep_flags
    if not (sample_ids := reader.samples):
        raise InputError("The VCF file has no samples, and therefore no genotypes.")
    n_samples = len(sample_ids)
    fitted_sites = (
        _group_by_site(options.fitted_feature_names) if "alleles" not in keep_flags else {}
    )
    dosage_buffer = bytearray()  # int8, variant-major
    variables: list[str] = []
    record_ids, has_allele = [], []
    exclusion_counts, ploidy_counts = Counter[str](), Counter[int]()
    packed_haploid_masks = {}  # by variable index
    apply_filters = "failed" not in keep_flags
    for record in reader:
        format_fields = record.FORMAT
        has_failed = apply_filters and record.FILTER is not None
        if "GT" not in format_fields or (has_failed and not fitted_sites):
            exclusion_counts["failed_records" if "GT" in format_fields else "no_genotypes"] += 1
            continue
        alleles, missing_mask, haploid_mask = _extract_calls(record, ploidy_counts)
        if has_failed:  # The model may require this variable, so retain it as missing.
            missing_mask = np.ones(n_samples, bool)
        elif apply_filters and "FT" in format_fields:
            failed_mask = ~np.isin(record.format("FT"), ("PASS", ".", ""))
            exclusion_counts["failed_calls"] += int(failed_mask.sum())
            missing_mask = failed_mask if missing_mask is None else missing_mask | failed_mask
        record_variables = (
            _match_fitted_variables(record, fitted_sites)
            if fitted_sites
            else _list_record_variables(record, keep_flags)
        )
        for name, allele_indices in record_variables:
            dosages = _count_alleles(alleles, allele_indices)
            if missing_mask is not None:
                dosages[missing_mask] = _MISSING_CALL
            if haploid_mask is not None:
                packed_haploid_masks[len(variables)] = np.packbits(haploid_mask & (dosages >= 0))
            dosage_buffer += dosages.data
            variables.append(name)
            record_ids.append(record.ID)
            has_allele.append(bool(allele_indices))
            if len(variables) % 2**14 == 0:
                check_fits_in_memory(2 * len(dosage_buffer))
    if not variables:
        raise InputError(_format_no_variants_message(exclusion_counts, bool(fitted_sites)))
    values = np.frombuffer(dosage_buffer, np.int8).reshape(len(variables), n_samples)
    notes = _format_exclusion_notes(exclusion_counts)
    if set(ploidy_counts) == {1} and not options.model:  # All calls are haploid: do not rescale.
        keep_flags = (*keep_flags, "haploid")
    if packed_haploid_masks and "haploid" not in keep_flags:
        ploidy = max(ploidy_counts.keys() - {1}, key=ploidy_counts.__getitem__, default=2)
        for j, packed_mask in packed_haploid_masks.items():
            values[j, np.unpackbits(packed_mask, count=n_samples).view(bool)] *= ploidy
        notes.append(f"Counted haploid calls as {ploidy} copies (else --keep haploid).")
    table = Table(
        values.T,
        sample_ids,
        variables,
        missing_codes=(_MISSING_CALL,),
        annotations={"id": record_ids} if any(record_ids) else {},
        kind="ordinal",
        notes=tuple(notes),
        rules=Rules(keep_flags),
    )
    return _select_record_per_variable(table, has_allele, options) if fitted_sites else table


def _extract_calls(
    record: Any, ploidy_counts: Counter[int]
) -> tuple[IntArray, BoolArray | None, BoolArray | None]:
    """Return the allele indices of shape (ploidy, n_samples), and the missing and haploid masks.

    Each mask has shape (n_samples,), and may be None if no call is flagged. The ploidies of the
    first calls are added to `ploidy_counts`.
    """
    genotypes = record.genotype  # This object must outlive the array, which borrows its memory.
    alleles = genotypes.array().T[:-1].copy()  # The last column is the phase flag.
    if len(alleles) > 2:
        sample_ploidies = (alleles[:, :_PLOIDY_SAMPLE_SIZE] != _PADDING_ALLELE).sum(axis=0)
        ploidy_counts.update(sample_ploidies.tolist())
    else:
        ploidy_counts[len(alleles)] += min(_PLOIDY_SAMPLE_SIZE, alleles.shape[1])
    min_allele = alleles.min()
    if min_allele > _PADDING_ALLELE and len(alleles) > 1:  # No call is haploid.
        return alleles, (alleles < 0).any(axis=0) if min_allele < 0 else None, None
    missing_mask = (alleles == _MISSING_ALLELE).any(axis=0) | (alleles[0] == _PADDING_ALLELE)
    haploid_mask = (alleles[1:] == _PADDING_ALLELE).all(axis=0) & ~missing_mask
    return alleles, missing_mask, haploid_mask if haploid_mask.any() else None


def _count_alleles(alleles: IntArray, allele_indices: list[int]) -> IntArray:
    """Count `allele_indices` per sample in `alleles` of shape (ploidy, n_samples), as int8."""
    is_counted = (
        alleles == allele_indices[0]
        if len(allele_indices) == 1
        else np.isin(alleles, allele_indices)
    )
    return np.asarray(is_counted.sum(axis=0, dtype=np.int8))


def _list_record_variables(record: Any, keep_flags: Sequence[str]) -> list[AlleleVariable]:
    """Return one variable per ALT allele, or one for all of them with --keep alleles."""
    prefix = f"{record.CHROM}:{record.POS}:{record.REF}:"
    alt_alleles = record.ALT
    if "alleles" in keep_flags or not alt_alleles:
        all_indices = list(range(1, len(alt_alleles) + 1))
        return [AlleleVariable(prefix + ",".join(alt_alleles), all_indices)]
    return [
        AlleleVariable(prefix + allele, [i])
        for i, allele in enumerate(alt_alleles, 1)
        if allele not in _PLACEHOLDER_ALLELES
    ]


def _group_by_site(variables: frozenset[str]) -> _VariablesBySite:
    """Parse variable names of the form CHROM:POS:REF:ALT, and group them by site."""
    sites = defaultdict(list)
    for name in sorted(variables):
        if match := re.fullmatch(r"(.+?):(\d+):([a-zA-Z.]+):(.*)", name):
            chromosome, position, ref, alt = match.groups()
            sites[normalize_chromosome(chromosome), position].append((name, ref, alt))
    return sites


def _match_fitted_variables(
    record: Any, fitted_sites: _VariablesBySite
) -> Iterator[AlleleVariable]:
    """Yield the fitted variables at the site of `record`, ignoring allele order and letter case."""
    record_pairs = [_normalize_allele_pair(record.REF, alt) for alt in record.ALT]
    site = normalize_chromosome(record.CHROM), str(record.POS)
    for name, ref, alt in fitted_sites.get(site, ()):
        pair = _normalize_allele_pair(ref, alt)
        if pair in record_pairs:
            yield AlleleVariable(name, [record_pairs.index(pair) + 1])
        elif pair[::-1] in record_pairs or (not record_pairs and pair[1] == record.REF.upper()):
            yield AlleleVariable(name, [0])  # The fitted ALT is this record's REF.
        elif pair[0][0] == record.REF[0].upper():
            yield AlleleVariable(name, [])  # No sample in this record has the fitted ALT.


def _normalize_allele_pair(ref: str, alt: str) -> tuple[str, str]:
    """Convert to upper case, and trim the common suffix added by a longer allele at the site."""
    ref, alt = ref.upper(), alt.upper()
    while min(len(ref), len(alt)) > 1 and ref[-1] == alt[-1]:
        ref, alt = ref[:-1], alt[:-1]
    return ref, alt


def _select_record_per_variable(
    table: Table, has_allele: list[bool], options: ReadOptions
) -> Table:
    """Select one column per fitted variable, for sites that have several records.

    `has_allele` has one flag per column; a record that contains the fitted allele is preferred.
    """
    assert options.model is not None
    indices_by_name = defaultdict(list)
    for j in np.argsort(~np.array(has_allele), kind="stable").tolist():
        indices_by_name[(table.variables or ())[j]].append(j)
    # Duplicate fitted variables take successive records, and reuse the last if there are too few.
    candidates = (indices_by_name.get(name) for name in options.model.schema.variables or ())
    return table.with_columns(
        [indices.pop(0) if len(indices) > 1 else indices[0] for indices in candidates if indices]
    )


def _format_exclusion_notes(exclusion_counts: Counter[str]) -> list[str]:
    templates = {
        "no_genotypes": "Left out {:,} records without genotypes.",
        "failed_records": "Left out {:,} records that failed FILTER (else --keep failed).",
        "failed_calls": "Treated {:,} calls that failed FT as missing (else --keep failed).",
    }
    return [
        template.format(exclusion_counts[reason])
        for reason, template in templates.items()
        if exclusion_counts[reason]
    ]


def _format_no_variants_message(exclusion_counts: Counter[str], has_model: bool) -> str:
    if exclusion_counts["failed_records"]:
        return "Every record failed FILTER. To read the records anyway, use --keep failed."
    if exclusion_counts["no_genotypes"]:
        return (
            "No record has genotypes (GT). Dosages and likelihoods are not supported; call "
            "genotypes from them first."
        )
    return f"The file has {'none of the fitted' if has_model else 'no'} variants."


def _check_bgzf_eof(path: Path) -> None:
    """Raise InputError if a BGZF file lacks its end-of-file block.

    An interrupted writer leaves only complete blocks, and htslib merely warns about the truncation.
    """
    if not path.is_file():  # A pipe can be read only once.
        return
    with path.open("rb") as file:
        header = file.read(16)
        file.seek(max(0, path.stat().st_size - len(_BGZF_EOF_BLOCK)))
        is_bgzf = header[:4] == _BGZF_EOF_BLOCK[:4] and header[12:] == _BGZF_EOF_BLOCK[12:16]
        if is_bgzf and file.read() != _BGZF_EOF_BLOCK:
            raise InputError("The file is truncated: it lacks bgzip's end-of-file block.")
