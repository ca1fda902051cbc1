"""The covariance models of Gaussian mixtures.

The three letters of a name constrain the volume, shape and orientation of the clusters: E for equal
across clusters, V for varying, and I for the identity.
"""

from radixel._base.errors import validate_choice
from radixel.kernels.covariance import EQUAL, IDENTITY, VARYING

COVARIANCE_MODELS = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
SHARED_ORIENTATION_MODELS = ("EVE", "VVE")
_CONSTRAINT_BY_LETTER = {"I": IDENTITY, "E": EQUAL, "V": VARYING}


def parse_model_names(model: object, n_dimensions: int) -> list[str]:
    """Return the distinct models to try, given a name, a list of names or "auto".

    In one dimension only the volume can differ, so every name reduces to "E" or "V".
    """
    if isinstance(model, str) and model == "auto":
        model = COVARIANCE_MODELS
    requested_names = model if isinstance(model, list | tuple) and model else [model]
    choices = (*COVARIANCE_MODELS, "E", "V") if n_dimensions == 1 else COVARIANCE_MODELS
    names = [validate_choice("model", name, choices) for name in requested_names]
    return list(dict.fromkeys(name[0] if n_dimensions == 1 else name for name in names))


def get_constraint_codes(model: str) -> tuple[int, int, int]:
    """Return the kernel's codes for the volume, shape and orientation constraints of `model`."""
    volume, shape, orientation = (_CONSTRAINT_BY_LETTER[letter] for letter in model.ljust(3, "I"))
    return volume, shape, orientation


def count_parameters(model: str, n_clusters: int, n_dimensions: int) -> int:
    """Count the free parameters in the mixing proportions, means and covariances."""
    multiplicities = {IDENTITY: 0, EQUAL: 1, VARYING: n_clusters}
    # Of one volume, one shape and one orientation.
    degrees_of_freedom = 1, n_dimensions - 1, n_dimensions * (n_dimensions - 1) // 2
    n_covariance_parameters = sum(
        multiplicities[code] * n_free
        for code, n_free in zip(get_constraint_codes(model), degrees_of_freedom, strict=True)
    )
    return n_clusters - 1 + n_clusters * n_dimensions + n_covariance_parameters
