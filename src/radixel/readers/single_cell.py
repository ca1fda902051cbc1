"""Readers for single-cell formats: 10x Genomics HDF5, loom, and AnnData in .h5ad or Zarr."""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import scipy.sparse as sp

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel._base.text import format_list
from radixel.readers.files import check_fits_in_memory
from radixel.readers.matrices import load_array_if_small
from radixel.readers.notes import OtherLayersNote
from radixel.readers.options import ReadOptions
from radixel.table.table import Table

_DEFAULT_FEATURE_TYPE = "Gene Expression"
_MAX_INTEGER_CATEGORIES = 100


def read_tenx_h5(path: Path, options: ReadOptions) -> Table:
    """Read a Cell Ranger HDF5 file. `options.layer` selects the genome or the feature type."""
    with import_optional("h5py", "singlecell").File(path) as file:
        # Cell Ranger 2 writes one group per genome, and version 3 a single group named "matrix".
        group_names = [name for name in file if "barcodes" in getattr(file[name], "keys", tuple)()]
        if not group_names:
            raise InputError(
                "The HDF5 file has no group with barcodes, so it is not Cell Ranger output. "
                "Specify its format with --format."
            )
        genome, feature_type = (
            (None, options.layer) if "matrix" in group_names else (options.layer, None)
        )
        if genome not in group_names and (genome or len(group_names) > 1):
            raise InputError(f"Choose a genome with --layer: {format_list(group_names)}.")
        group = file[genome or group_names[0]]
        check_fits_in_memory(group["data"].nbytes + group["indices"].nbytes)
        # The buffers are CSC for (n_features, n_cells), which is CSR for the transpose.
        buffers = tuple(group[name][...] for name in ("data", "indices", "indptr"))
        values = sp.csr_array(buffers, shape=tuple(group["shape"][...][::-1].tolist()))
        feature_datasets = (
            ("features/id", "features/name", "features/feature_type")
            if "features" in group
            else ("genes", "gene_names")
        )
        barcodes, feature_ids, symbols, *optional_columns = (
            group[name].asstr("utf-8")[...].tolist() for name in ("barcodes", *feature_datasets)
        )
    feature_types = optional_columns[0] if optional_columns else None
    return build_gene_table(values, barcodes, feature_ids, symbols, feature_types, feature_type)


def build_gene_table(
    values: Any,
    barcodes: list[str],
    feature_ids: list[str],
    symbols: list[str],
    feature_types: Sequence[str] | None,
    requested_type: str | None,
) -> Table:
    """Build a count table of one feature type from `values` of shape (n_cells, n_features).

    `requested_type` defaults to the only type in `feature_types`, or else to gene expression.
    """
    # Some files have the same placeholder for every id.
    has_unique_ids = len(set(feature_ids)) == len(feature_ids)
    annotations = {"symbol": symbols} if has_unique_ids and symbols != feature_ids else {}
    variables = feature_ids if has_unique_ids else symbols
    table = Table(values, barcodes, variables, annotations=annotations, kind="counts")
    available_types = list(dict.fromkeys(feature_types or [_DEFAULT_FEATURE_TYPE]))
    selected_type = requested_type or (
        available_types[0] if len(available_types) == 1 else _DEFAULT_FEATURE_TYPE
    )
    if selected_type not in available_types:
        raise InputError(
            f"There are no features of type {selected_type!r}. Choose a feature type with "
            f"--layer: {format_list(available_types)}."
        )
    if feature_types is None or len(available_types) == 1:
        return table
    selected_indices = [j for j, name in enumerate(feature_types) if name == selected_type]
    n_excluded = len(feature_types) - len(selected_indices)
    other_types = [name for name in available_types if name != selected_type]
    note = OtherLayersNote(
        f"Kept {selected_type} only, and left out {n_excluded:,} features. Choose another type "
        f"with --layer: {format_list(other_types)}."
    )
    return replace(table.with_columns(selected_indices), notes=(note,))


def read_loom(path: Path, options: ReadOptions) -> Table:
    """Read the main matrix or a layer of a loom file, which stores genes in rows."""
    file = import_optional("h5py", "singlecell").File(path)
    if options.layer and options.layer not in (layers := file.get("layers", {})):
        raise InputError(
            f"There is no layer {options.layer!r}. Choose with --layer from: "
            f"{format_list(layers) or 'none'}."
        )

    def read_names(group: str, *attributes: str) -> list[str] | None:
        """Read the first of `attributes` that exists in `group`."""
        datasets = (file[group][name] for name in attributes if name in file[group])
        return next((dataset.asstr("utf-8")[...].tolist() for dataset in datasets), None)

    values = load_array_if_small(file[f"layers/{options.layer}" if options.layer else "matrix"])
    return Table(
        values.transpose(),
        read_names("col_attrs", "CellID", "obs_names")
        or [str(i + 1) for i in range(values.shape[1])],
        read_names("row_attrs", "Gene", "var_names", "Accession"),
        kind="counts",
    )


def read_h5ad(path: Path, options: ReadOptions) -> Table:
    """Read an .h5ad file. The file stays open while a chunked table refers to it."""
    h5py = import_optional("h5py", "singlecell")
    file = h5py.File(path)
    if isinstance(file.get("obs"), h5py.Dataset):
        # Files from before anndata 0.7 can only be loaded in full, so convert them in memory.
        check_fits_in_memory(3 * path.stat().st_size)
        anndata = import_optional("anndata", "singlecell")
        file = h5py.File(BytesIO(), "w")
        anndata.io.write_elem(file, "/", anndata.read_h5ad(path))
    return _read_anndata_store(file, options)


def read_zarr(path: Path, options: ReadOptions) -> Table:
    """Read a Zarr array, or a Zarr group that contains AnnData."""
    store = import_optional("zarr", "zarr").open(path, mode="r")
    if hasattr(store, "shape"):
        return Table(load_array_if_small(store))
    return _read_anndata_store(store, options)


def _read_anndata_store(store: Any, options: ReadOptions) -> Table:
    """Read the layer `options.layer` (by default X) of the AnnData in an HDF5 or Zarr group."""
    if "obs" not in store:
        raise InputError(
            f"The store is neither an array nor AnnData. Its keys are {format_list(store)}."
        )
    anndata_io = import_optional("anndata.io", "singlecell")
    key_by_layer = {name: key for name, key in (("X", "X"), ("raw", "raw/X")) if key in store}
    for name in store.get("layers", ()):
        key_by_layer[f"layers/{name}" if name in key_by_layer else name] = f"layers/{name}"
    layer = options.layer or "X"
    if layer not in key_by_layer:
        raise InputError(
            f"There is no layer {layer!r}. Choose with --layer from: {format_list(key_by_layer)}."
        )
    element = store[key_by_layer[layer]]
    values = load_array_if_small(
        element if hasattr(element, "shape") else anndata_io.sparse_dataset(element)
    )
    obs = anndata_io.read_elem(store["obs"])
    var = anndata_io.read_elem(store["raw/var" if key_by_layer[layer] == "raw/X" else "var"])
    other_layers = [name for name in key_by_layer if name != layer]
    note = OtherLayersNote(
        f"Read {layer}. Choose another with --layer: {format_list(other_layers)}."
    )
    return Table(
        values,
        obs.index.astype(str).tolist(),
        var.index.astype(str).tolist(),
        annotations={
            name: _convert_to_text(var[name])
            for name in var
            if var[name].dtype.kind in "OT" and var[name].nunique() > len(var) / 2
        },
        metadata={name: _convert_to_text(obs[name]) for name in obs if _is_categorical(obs[name])},
        notes=(note,) if other_layers else (),
    )


def _is_categorical(column: Any) -> bool:
    """Return whether a pandas column is text, boolean, or integer with few distinct values.

    Batches are often coded as integers, but most numeric columns are measurements.
    """
    kind = column.dtype.kind
    return kind in "ObT" or (kind in "iu" and column.nunique() <= _MAX_INTEGER_CATEGORIES)


def _convert_to_text(column: Any) -> list[str | None]:
    """Convert a pandas column to a list of strings, with None for missing values."""
    text: list[str | None] = column.astype(str).astype(object).where(column.notna(), None).tolist()
    return text
