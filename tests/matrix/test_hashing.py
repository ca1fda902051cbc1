"""Pin the row hashes: model files identify their sample rows by hash, so none may change."""

import numpy as np

from radixel.model.adaptive import compute_row_keys
from radixel.table.conversion import as_table

ROWS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [3, 2**40, 7], [np.nan, 2, 0]])
EXPECTED_HASHES = [
    0,
    0xE220A8397B1DCDAF,
    0x910A2DEC89025CC1,
    0xCC2832BF397CC8B6,
    0x3FD062128D228731,
]


def test_row_hashes_match_pinned_values(to_container):
    with as_table(to_container(ROWS)).as_matrix() as matrix:
        assert matrix.row_summary.hashes.tolist() == EXPECTED_HASHES


def test_row_hash_is_the_same_for_nan_and_a_missing_code():
    with as_table(np.array([[-9, 2, 0]], np.int8), -9).as_matrix() as matrix:
        assert matrix.row_summary.hashes.tolist() == EXPECTED_HASHES[-1:]


def test_compute_row_keys_matches_pinned_values_per_batch():
    keys = compute_row_keys(np.full(3, EXPECTED_HASHES[1], np.uint64), np.array([-1, 0, 5]))
    assert keys.tolist() == [EXPECTED_HASHES[1], 0x805821F2FA6849C4, 0x976D829276DCB62D]
