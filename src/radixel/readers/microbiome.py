"""Readers for BIOM tables and QIIME 2 feature table artifacts.

BIOM's "observation" axis corresponds to radixel's variables, and its "sample" axis to the rows.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel.readers.files import check_fits_in_memory, read_file_bytes
from radixel.readers.options import ReadOptions
from radixel.table.table import Table


def read_biom(path: Path, options: ReadOptions) -> Table:
    return _parse_biom(read_file_bytes(path))


def read_qza(path: Path, options: ReadOptions) -> Table:
    """Read the BIOM table in a QIIME 2 artifact."""
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename.split("/")[1:] == ["data", "feature-table.biom"]
        ]
        if not members:
            raise InputError(
                "The artifact contains no feature table. Pass a FeatureTable[Frequency] artifact."
            )
        check_fits_in_memory(2 * members[0].file_size)
        return _parse_biom(archive.read(members[0]))


def _parse_biom(data: bytes) -> Table:
    """Parse a BIOM table in HDF5 or JSON format."""
    biom = import_optional("biom", "microbiome")
    if data.startswith(b"\x89HDF"):
        with import_optional("h5py", "microbiome").File(io.BytesIO(data)) as file:
            biom_table = biom.Table.from_hdf5(file)
    else:
        biom_table = biom.Table.from_json(json.loads(data))
    return Table(
        biom_table.matrix_data.T,
        biom_table.ids("sample").astype(str).tolist(),
        biom_table.ids("observation").astype(str).tolist(),
        annotations=_convert_records_to_columns(biom_table.metadata(axis="observation")),
        metadata=_convert_records_to_columns(biom_table.metadata(axis="sample")),
        kind="counts",
    )


def _convert_records_to_columns(records: Any) -> dict[str, list[str | None]]:
    """Convert BIOM metadata, which is None or one mapping per id, to text columns."""

    def format_value(value: Any) -> str | None:
        if value is None:
            return None
        return "; ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    names = dict.fromkeys(name for record in records or () for name in record)
    return {name: [format_value(record.get(name)) for record in records] for name in names}
