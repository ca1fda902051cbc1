"""Clustering of AnnData objects, with an interface in the style of `scanpy.tl`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list
from radixel._base.types import Array, BoolArray, IntArray
from radixel.describe.fit_diagnostics import FitDiagnostics, compute_fit_diagnostics
from radixel.describe.warnings import collect_fit_warnings, emit_warnings
from radixel.model.interface import OutputFlags
from radixel.pipeline.fit import FitResult, fit_clustering
from radixel.pipeline.layout import compute_layout_positions
from radixel.pipeline.options import ClusterCounts, FitOptions, KindSpec
from radixel.table.conditions import Condition
from radixel.table.conversion import as_table
from radixel.table.table import NonIntegerValueError, Table
from radixel.table.weights import resolve_weights

if TYPE_CHECKING:
    from anndata import AnnData

__all__ = ["cluster"]


def cluster(
    adata: "AnnData",
    n_clusters: ClusterCounts = "auto",
    *,
    layer: str | None = None,
    use_raw: bool = False,
    batch_key: str | None = None,
    where: str | None = None,
    weights_key: str | None = None,
    probabilities: bool = False,
    layout: bool = False,
    missing_values: int | Sequence[int] | None = None,
    key_added: str = "radixel",
    copy: bool = False,
    method: str = "adaptive",
    kind: KindSpec = "auto",
    n_components: int | str = "auto",
    clusterer: str = "auto",
) -> "AnnData | None":
    """Cluster raw counts, and store the results in `adata` following scanpy's conventions.

    With the default `key_added`, the following fields are set:

    - `obs["radixel"]`: the cluster of each observation.
    - `obs["radixel_probability"]`: the probability of that cluster.
    - `obs["radixel_typicality"]`: an outlier score, as in `DiscreteClustering.typicality`.
    - `obs["radixel_k5"]` and so on: the cluster at each level.
    - `obsm["X_radixel"]`: the coordinates, of shape (n_obs, n_components).
    - `uns["radixel"]`: the parameters, levels, stability and warnings. Each warning is also
      issued as a `RadixelWarning`.

    Parameters
    ----------
    adata : AnnData of shape (n_obs, n_vars)
        Annotated data, in memory or backed.
    n_clusters : int, range or "auto", default="auto"
        Number of clusters, or the candidate numbers to select from. "auto" selects the number
        from the data.
    layer : str, optional
        Key of `adata.layers` that holds the counts. By default, `adata.X` is used.
    use_raw : bool, default=False
        Whether to take the counts from `adata.raw`.
    batch_key : str, optional
        Column of `obs` with batch labels, for batch-effect correction.
    where : str, optional
        Condition on `obs` that selects the observations to cluster, such as "radixel=3". The
        results for other observations are NaN.
    weights_key : str, optional
        Column of `obs` with sampling weights.
    probabilities : bool, default=False
        Whether to also set `obsm["radixel_probabilities"]`, of shape (n_obs, n_clusters).
    layout : bool, default=False
        Whether to also set `obsm["X_radixel_layout"]`, a two-dimensional embedding for plotting.
    missing_values : int or list of int, optional
        Values to treat as missing, in addition to NaN.
    key_added : str, default="radixel"
        Key under which the results are stored. It replaces "radixel" in the field names.
    copy : bool, default=False
        Whether to return a modified copy instead of modifying `adata`. A copy of backed data is
        loaded into memory.
    method, kind, n_components, clusterer : optional
        See `radixel.DiscreteClustering`.

    Returns
    -------
    AnnData or None
        The modified copy if `copy=True`, and otherwise None.
    """
    if adata.isbacked and adata.is_view and not copy:
        raise InputError(
            "adata is a view of backed data, which cannot store results. "
            "Use copy=True, or pass adata.to_memory()."
        )
    table = _build_count_table(adata, layer, use_raw, missing_values)
    batch = None if batch_key is None else _get_entry("batch_key", batch_key, adata.obs).to_numpy()
    weights = None
    if weights_key is not None:
        weight_column = _get_entry("weights_key", weights_key, adata.obs)
        weights = resolve_weights(table, weight_column.to_numpy())
    row_mask = _compute_row_mask(adata, where, key_added)
    options = FitOptions(n_clusters, method, n_components, clusterer, kind)
    try:
        with table.as_matrix() as full_matrix:
            matrix = full_matrix if row_mask.all() else full_matrix.select_rows(row_mask)
            fit = fit_clustering(
                table,
                matrix,
                options,
                None if batch is None else batch[row_mask],
                OutputFlags(typicality=True, layout_coordinates=layout),
                None if weights is None else weights[row_mask],
            )
            diagnostics = compute_fit_diagnostics(table, matrix, fit)
    except NonIntegerValueError as error:
        # Fractional values usually mean that `X` is normalised and the counts are stored elsewhere.
        layer_names = format_list(filter(None, adata.layers)) or "none"
        raise InputError(
            f"{error} Select the raw counts with layer= (here: {layer_names}) or use_raw=True."
        ) from None

    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    parameters = {
        "layer": layer,
        "use_raw": use_raw,
        "batch_key": batch_key,
        **vars(options),
        "where": where,
        "weights_key": weights_key,
    }
    _store_results(adata, key_added, fit, diagnostics, parameters, row_mask)
    probabilities_key, layout_key = f"{key_added}_probabilities", f"X_{key_added}_layout"
    adata.obsm.pop(probabilities_key, None)
    adata.obsm.pop(layout_key, None)
    if layout:
        positions = compute_layout_positions(fit.model, fit.prediction)
        adata.obsm[layout_key] = _expand_rows(positions, row_mask)
    if probabilities and fit.prediction.scores.size:
        adata.obsm[probabilities_key] = _expand_rows(fit.prediction.probabilities, row_mask)
    emit_warnings(adata.uns[key_added]["warnings"], stacklevel=2)
    return adata if copy else None


def _compute_row_mask(adata: "AnnData", where: str | None, key_added: str) -> BoolArray:
    """Return a mask, shape (n_obs,), of the observations that satisfy `where`."""
    if where is None:
        return np.ones(adata.n_obs, bool)
    condition = Condition.from_text(where, "where")
    if re.fullmatch(rf"{re.escape(key_added)}(_k\d+)?", condition.column):
        raise InputError(
            f"key_added={key_added!r} would overwrite the column {condition.column!r}, which "
            f"where={where!r} uses. Pass another key_added."
        )
    row_mask = condition.compute_mask(_get_entry("where", condition.column, adata.obs).tolist())
    if not row_mask.any():
        raise InputError(f"No row of adata.obs satisfies where={where!r}.")
    return row_mask


def _expand_rows(values: Array, row_mask: BoolArray, fill_value: float = np.nan) -> Array:
    """Expand `values` from (n_selected, ...) to (n_obs, ...), filling the unselected rows."""
    if row_mask.all():
        return values
    expanded = np.full((len(row_mask), *values.shape[1:]), fill_value, values.dtype)
    expanded[row_mask] = values
    return expanded


def _build_count_table(
    adata: "AnnData", layer: str | None, use_raw: bool, missing_values: int | Sequence[int] | None
) -> Table:
    """Return the counts in `adata.X`, a layer or `adata.raw` as a table."""
    if use_raw and adata.raw is None:
        raise InputError("use_raw=True requires adata.raw, which is None.")
    if use_raw and layer is not None:
        raise InputError(f"use_raw=True cannot be combined with layer={layer!r}.")
    if not use_raw and layer is None:
        return as_table(adata, missing_values)
    values = adata.raw.X if layer is None else _get_entry("layer", layer, adata.layers)
    variables = (adata.raw if use_raw else adata).var_names.tolist()
    return replace(as_table(values, missing_values), ids=adata.obs_names, variables=variables)


def _get_entry(parameter_name: str, key: str, container: Any) -> Any:
    """Return `container[key]`, or raise an `InputError` that lists the available keys."""
    if key not in container:
        # Since anndata 0.14, `layers` includes X under the key None.
        available_keys = format_list(filter(None, container)) or "none"
        raise InputError(
            f"{parameter_name}={key!r} is not among the available keys: {available_keys}."
        )
    return container[key]


def _store_results(
    adata: "AnnData",
    key: str,
    fit: FitResult,
    diagnostics: FitDiagnostics,
    parameters: dict[str, object],
    row_mask: BoolArray,
) -> None:
    """Write a fit to the rows in `row_mask`, shape (n_obs,), into `obs`, `obsm` and `uns`."""
    import pandas as pd

    model, prediction = fit.model, fit.prediction
    hierarchy = model.hierarchy
    # Remove the columns and colour palettes of an earlier call, which describe other clusters.
    # `obs[key]` itself is overwritten below.
    stale_columns = [
        f"{key}_probability",
        f"{key}_typicality",
        *(f"{key}_k{k}" for k in adata.uns.get(key, {}).get("levels", ())),
    ]
    for name in adata.obs.columns.intersection(stale_columns):
        del adata.obs[name]
    for name in (key, *stale_columns):
        adata.uns.pop(f"{name}_colors", None)

    def make_categorical(labels: IntArray, n_clusters: int) -> Any:
        return pd.Categorical.from_codes(
            _expand_rows(labels.astype(int), row_mask, -1), [str(k) for k in range(n_clusters)]
        )

    adata.obsm[f"X_{key}"] = _expand_rows(prediction.coordinates, row_mask)
    adata.obs[key] = make_categorical(prediction.labels, model.n_clusters)
    if (max_probabilities := prediction.max_probabilities) is not None:
        adata.obs[f"{key}_probability"] = _expand_rows(max_probabilities, row_mask)
    if prediction.typicality is not None:
        adata.obs[f"{key}_typicality"] = _expand_rows(prediction.typicality, row_mask)
    for k, labels in zip(hierarchy.cluster_counts, prediction.level_labels.T, strict=True):
        adata.obs[f"{key}_k{k}"] = make_categorical(labels, k)
    serializable_parameters = {
        name: value if isinstance(value, int | str) else str(value)
        for name, value in parameters.items()
        if value is not None
    }
    adata.uns[key] = {
        "params": serializable_parameters,
        "n_clusters": model.n_clusters,
        "reason": fit.clustering and fit.clustering.selection_reason,
        "levels": hierarchy.cluster_counts,
        "level_kinds": list(hierarchy.level_kinds),
        "linkage": hierarchy.linkage,
        "stability": diagnostics.estimate_stability(model.n_clusters).expected_ari,
        "warnings": collect_fit_warnings(diagnostics, model.n_clusters),
    }
