"""The 2-D layout of a model, which is fitted on demand."""

from dataclasses import replace

from radixel._base.types import FloatArray
from radixel.methods.layout import fit_layout
from radixel.model.interface import Prediction
from radixel.model.model import Model


def ensure_layout(model: Model) -> Model:
    """Return `model` if it has a layout, and otherwise a copy with a newly fitted layout."""
    if model.layout is not None:
        return model
    model.require_optional_outputs("The map (2-D layout)")
    return replace(model, layout=fit_layout(model.projection.sample_layout_coordinates))


def compute_layout_positions(model: Model, prediction: Prediction) -> FloatArray:
    """Return the (n_rows, 2) positions for a `prediction` that has `layout_coordinates`."""
    layout = ensure_layout(model).layout
    assert layout is not None
    assert prediction.layout_coordinates is not None
    return layout(prediction.layout_coordinates)
