import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

from radixel import PositionalCompressor
from radixel.table import frames

COUNTS = np.random.default_rng(0).poisson(2, (37, 23))


def assert_matches_reference(coordinates, values, n_blocks):
    """Compare `coordinates` (n_rows, n_blocks) with the reference for `values`."""
    assert_allclose(coordinates, samples.compute_positional_reference(values, n_blocks), rtol=1e-12)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_text_is_encoded_in_sorted_order_and_unseen_text_is_missing(frame_class):
    model = PositionalCompressor(1)
    training_frame = frame_class({"pet": ["dog", "cat", None, "eel"], "n": [3, 0, 1, 1]})
    coordinates = model.fit_transform(training_frame)
    assert_matches_reference(coordinates, np.array([[1, 3], [0, 0], [np.nan, 1], [2, 1]]), 1)
    new_frame = frame_class({"pet": ["eel", "yak"], "n": [1, 1]})
    assert_allclose(model.transform(new_frame), coordinates[[3, 2]])


def test_ordered_categoricals_are_encoded_in_declared_order():
    cells = ["low", "high", "mid"]
    categories = ["low", "mid", "high"]
    for frame in (
        pd.DataFrame({"a": pd.Categorical(cells, categories, ordered=True)}),
        pl.DataFrame({"a": pl.Series(cells, dtype=pl.Enum(categories))}),
    ):
        assert_array_equal(PositionalCompressor(1).fit_transform(frame)[:, 0], [0, 2, 1])
    unordered = pd.DataFrame({"a": pd.Categorical(cells, categories)})
    assert_array_equal(PositionalCompressor(1).fit_transform(unordered)[:, 0], [1, 0, 2])


def test_convert_frame_reads_a_large_polars_frame_in_chunks(monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_BYTES", 1500)
    frame = pl.DataFrame(COUNTS, orient="row")
    assert not isinstance(frames.convert_frame(frame).values, np.ndarray)
    assert_matches_reference(PositionalCompressor(3).fit_transform(frame), COUNTS, 3)
