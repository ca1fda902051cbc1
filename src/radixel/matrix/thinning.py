"""Random thinning and masking of a small matrix. The draws do not depend on the storage format."""

import numpy as np

from radixel._base.types import FloatArray
from radixel.matrix.base import InMemoryMatrix
from radixel.matrix.dense import DenseMatrix
from radixel.matrix.sparse import SparseMatrix


def thin_counts(matrix: InMemoryMatrix, keep_probabilities: FloatArray) -> InMemoryMatrix:
    """Replace each count in row i by a draw from Binomial(count, `keep_probabilities[i]`).

    `keep_probabilities` has shape (n_rows,). The copy has the class and dtype of `matrix`, so no
    kernel needs recompiling.
    """
    csr = SparseMatrix.from_matrix(matrix)
    values = csr.values.copy()
    is_positive = (csr.values > 0) & ~csr.is_missing(csr.values)
    probabilities = np.repeat(keep_probabilities, np.diff(csr.indptr))[is_positive]
    rng = np.random.default_rng(0)
    values[is_positive] = rng.binomial(values[is_positive].astype(np.int64), probabilities)
    return matrix.from_matrix(
        SparseMatrix((values, csr.indices, csr.indptr), matrix.shape, True, matrix.missing_code)
    )


def mask_random_cells(matrix: InMemoryMatrix, keep_probabilities: FloatArray) -> InMemoryMatrix:
    """Return a copy in which each cell of row i is kept with probability `keep_probabilities[i]`.

    `keep_probabilities` has shape (n_rows,). The other cells become missing.
    """
    values = matrix.to_floats()
    rng = np.random.default_rng(0)
    values[rng.random(matrix.shape, np.float32) > keep_probabilities[:, None]] = np.nan
    return DenseMatrix(values, np.float64("nan"))
