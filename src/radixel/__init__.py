"""Fast, deterministic dimension reduction and clustering of high-dimensional discrete data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from radixel._base import __version__ as __version__

if TYPE_CHECKING:
    from radixel._base.errors import InputError as InputError
    from radixel._base.errors import RadixelWarning as RadixelWarning
    from radixel.estimators.adaptive import AdaptiveCompressor as AdaptiveCompressor
    from radixel.estimators.clustering import DiscreteClustering as DiscreteClustering
    from radixel.estimators.loading import load as load
    from radixel.estimators.mixture import ModelBasedClustering as ModelBasedClustering
    from radixel.estimators.positional import PositionalCompressor as PositionalCompressor
    from radixel.readers.reading import read as read
    from radixel.table.table import Table as Table

# Public names are imported on first access, so that the command line never imports scikit-learn.
_MODULE_BY_NAME = {
    "AdaptiveCompressor": "estimators.adaptive",
    "DiscreteClustering": "estimators.clustering",
    "InputError": "_base.errors",
    "ModelBasedClustering": "estimators.mixture",
    "PositionalCompressor": "estimators.positional",
    "RadixelWarning": "_base.errors",
    "Table": "table.table",
    "load": "estimators.loading",
    "read": "readers.reading",
}
_SUBMODULES = ("anndata", "datasets", "diagnostics", "exact", "plot")
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"radixel.{name}")
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"radixel.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module 'radixel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULE_BY_NAME, *_SUBMODULES, "__version__"]
