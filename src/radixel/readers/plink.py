"""Reader for PLINK 1 binary file sets (.bed, .bim and .fam)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.threads import make_chunk_slices
from radixel.kernels.indexing import unpack_calls
from radixel.matrix.chunked_array import CHUNK_BYTES, ChunkedArray
from radixel.readers.files import MAX_IN_MEMORY_BYTES
from radixel.readers.options import ReadOptions
from radixel.table.conversion import validate_shape
from radixel.table.schema import ALLELES_ANNOTATION
from radixel.table.table import Table

_MISSING_CALL = -127
_VARIANT_MAJOR_MAGIC = b"\x6c\x1b\x01"
_SAMPLE_MAJOR_MAGIC = b"\x6c\x1b\x00"
_DOSAGE_BY_CODE = np.array([2, _MISSING_CALL, 1, 0], np.int8)  # indexed by 2-bit genotype code
# The four int8 dosages that each byte encodes, lowest bits first, viewed as one uint32.
_DOSAGES_BY_BYTE = (
    _DOSAGE_BY_CODE[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()
)


def list_plink_files(path: Path) -> list[Path]:
    """Return the .bed, .bim and .fam paths, in the letter case of the suffix of `path`."""
    convert_case = str.upper if path.suffix.isupper() else str.lower
    return [path.with_suffix(convert_case(suffix)) for suffix in (".bed", ".bim", ".fam")]


def _read_columns(path: Path, column_indices: tuple[int, ...] | None = None) -> Any:
    """Return the columns of a whitespace-separated .bim or .fam file as lists of strings."""
    return np.loadtxt(
        path, object, comments=None, usecols=column_indices, ndmin=2, encoding="utf-8"
    ).T.tolist()


def _read_dosages(path: Path, shape: tuple[int, int]) -> Any:
    """Decode a .bed file to an int8 array or ChunkedArray of `shape`, (n_samples, n_variants).

    The file has one record per variant, or per sample in older files, with four calls per byte.
    """
    with path.open("rb") as file:
        magic = file.read(3)
    if magic not in (_VARIANT_MAJOR_MAGIC, _SAMPLE_MAJOR_MAGIC):
        raise InputError(
            "The file lacks the magic number of a PLINK 1 .bed file. Convert it with "
            "plink2 --make-bed."
        )
    is_sample_major = magic == _SAMPLE_MAJOR_MAGIC
    n_records, calls_per_record = shape if is_sample_major else shape[::-1]
    bytes_per_record = -(-calls_per_record // 4)
    if path.stat().st_size != 3 + n_records * bytes_per_record:
        raise InputError(
            f"The size of the .bed file does not match the {shape[0]:,} samples of the .fam file "
            f"and the {shape[1]:,} variants of the .bim file. It may be truncated."
        )
    packed = np.asarray(np.memmap(path, np.uint8, "r", 3, (n_records, bytes_per_record)))

    def read_records(records: Any) -> Any:
        """Decode the records that a slice or an index array selects, with samples in rows."""
        record_indices = np.arange(n_records)[records]
        unpacked = np.empty((len(record_indices), bytes_per_record), np.uint32)
        unpack_calls(packed, record_indices, _DOSAGES_BY_BYTE, unpacked)
        dosages = np.ascontiguousarray(unpacked.view(np.int8)[:, :calls_per_record])
        return dosages if is_sample_major else dosages.T

    # The threshold is lower than for other formats, because a .bed file is cheap to reread.
    if shape[0] * shape[1] <= MAX_IN_MEMORY_BYTES / 4:
        return read_records(slice(None))
    chunk_slices = make_chunk_slices(n_records, CHUNK_BYTES // calls_per_record)
    return ChunkedArray(
        shape,
        np.dtype(np.int8),
        is_sample_major,
        read_records,
        chunk_slices,
        supports_fancy_indexing=True,
    )


def read_plink(path: Path, options: ReadOptions) -> Table:
    """Read the dosage of allele 1 at each variant, as `plink --recode A` counts it."""
    files = list_plink_files(path)
    if absent_names := [file.name for file in files if not file.exists()]:
        raise InputError(
            f"A PLINK file set requires {' and '.join(absent_names)} in the same directory."
        )
    bed_path, bim_path, fam_path = files
    # The third .bim column (centimorgans) is optional, so later columns are indexed from the end.
    chromosomes, variant_ids, positions, counted_alleles, other_alleles = _read_columns(
        bim_path, (0, 1, -3, -2, -1)
    )
    family_ids, sample_ids, *pedigree_columns = _read_columns(fam_path)
    shape = len(sample_ids), len(variant_ids)
    validate_shape(shape)
    dosages = _read_dosages(bed_path, shape)
    # PLINK requires a sample id to be unique only within its family.
    has_unique_ids = len(set(sample_ids)) == len(sample_ids)
    loci = list(map("{}:{}".format, chromosomes, positions))
    traits = {
        name: [None if code in ("0", "-9", "NA") else code for code in codes]
        for name, codes in zip(("sex", "phenotype"), pedigree_columns[2:], strict=False)
    }
    table = Table(
        dosages,
        sample_ids if has_unique_ids else list(map("{} {}".format, family_ids, sample_ids)),
        [locus if id_ == "." else id_ for id_, locus in zip(variant_ids, loci, strict=True)],
        missing_codes=(_MISSING_CALL,),
        annotations={
            "position": loci,
            ALLELES_ANNOTATION: list(map("{}/{}".format, counted_alleles, other_alleles)),
        },
        metadata={"family": family_ids, **traits},
        kind="ordinal",
    )
    selected_indices = [j for j, position in enumerate(positions) if not position.startswith("-")]
    if n_excluded := len(variant_ids) - len(selected_indices):
        note = f"Left out {n_excluded:,} variants with negative positions, as PLINK does."
        table = replace(table.with_columns(selected_indices), notes=(note,))
    return table
