"""Type aliases for arrays, and for the inputs that the public API accepts."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type HashArray = NDArray[np.uint64]
type Array = NDArray[Any]  # for cell values and labels, whose dtype the user chooses


class SupportsShape(Protocol):
    """A `Table`, sparse matrix, data frame or AnnData; or an array on disk, in Dask or on a GPU."""

    @property
    def shape(self) -> tuple[int, ...]: ...


type TableLike = ArrayLike | SupportsShape
