"""Loading of saved models as estimators."""

from os import PathLike
from pathlib import Path

from radixel.estimators.adaptive import AdaptiveCompressor
from radixel.estimators.clustering import DiscreteClustering
from radixel.estimators.positional import PositionalCompressor
from radixel.output.model_file import read_model

_ESTIMATOR_CLASS_BY_NAME = {
    estimator_class._serialized_name: estimator_class
    for estimator_class in (DiscreteClustering, AdaptiveCompressor, PositionalCompressor)
}


def load(
    path: str | PathLike[str],
) -> DiscreteClustering | AdaptiveCompressor | PositionalCompressor:
    """Load a model that was written by an estimator's `save` method or by `radixel cluster`.

    Model files contain only data, so loading one cannot execute code.

    Parameters
    ----------
    path : str or path-like
        Model file, from this or any earlier release.

    Returns
    -------
    DiscreteClustering, AdaptiveCompressor or PositionalCompressor
        The fitted estimator, without training results such as `labels_` and `embedding_`.

    Raises
    ------
    InputError
        If the file does not exist, is corrupt or modified, or comes from a later release.
    """
    artifact = read_model(Path(path))
    estimator_class = _ESTIMATOR_CLASS_BY_NAME[artifact.estimator_name]
    estimator: DiscreteClustering | AdaptiveCompressor | PositionalCompressor = estimator_class(
        **artifact.parameters, missing_values=list(artifact.missing_values) or None
    )
    estimator._set_model(artifact.model, artifact.missing_tokens, artifact.blank_policy)
    return estimator
