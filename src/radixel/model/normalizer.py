"""The normalisation applied to coordinates before rows are compared."""

from typing import NamedTuple

from radixel._base.types import FloatArray
from radixel.matrix.storage import get_array_module


class SphericalNormalizer(NamedTuple):
    """A map that rescales the leading coordinates, appends a constant and normalises each row.

    Unit norm makes comparisons depend on a row's direction and not on its magnitude. The constant
    `bias_coordinate` keeps a large cluster at the origin from spreading over the whole sphere. If
    `bias_coordinate` is 0, the coordinates are only rescaled.
    """

    scales: FloatArray  # (n_scaled_axes,)
    bias_coordinate: float

    def __call__(self, coordinates: FloatArray) -> FloatArray:
        """Map (n_rows, n_axes) to (n_rows, n_scaled_axes), plus one column for a non-zero bias."""
        xp = get_array_module(coordinates)
        n_scaled = len(self.scales)
        has_bias = self.bias_coordinate != 0
        points: FloatArray = xp.empty((len(coordinates), n_scaled + has_bias))
        xp.multiply(coordinates[:, :n_scaled], xp.asarray(self.scales), out=points[:, :n_scaled])
        if has_bias:
            points[:, n_scaled] = self.bias_coordinate
            points /= xp.sqrt(xp.einsum("ij,ij->i", points, points))[:, None]
        return points
