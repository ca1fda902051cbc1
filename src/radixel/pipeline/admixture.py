"""The admixture sources of a fitted model."""

import numpy as np

from radixel.methods.simplex import Simplex, fit_simplex
from radixel.model.interface import ProjectedRows, apply_classifier
from radixel.model.model import Model


def fit_model_simplex(model: Model) -> Simplex:
    """Fit one source per cluster of the selected level, from the stored sample coordinates."""
    model.require_optional_outputs("Estimating proportions")
    coordinates, linear_coordinates = model.projection.training_coordinates
    sample_rows = ProjectedRows(coordinates, np.arange(len(linear_coordinates)))
    labels, _, _ = apply_classifier(model.classifier, sample_rows)
    return fit_simplex(linear_coordinates, labels, model.n_clusters)
