"""A simulated table whose best partitions into 2 and 3 clusters do not nest."""

from itertools import pairwise

import numpy as np
import pandas as pd
import samples


def make_crossed_counts(n_rows=360):
    """Return a frame of counts: 40 columns follow a 2-level factor, and 40 a 3-level factor."""
    row_indices = np.arange(n_rows)
    first = samples.make_counts(row_indices % 2, 40, seed=1)
    second = samples.make_counts(row_indices % 3, 40, seed=2)
    return pd.DataFrame(np.hstack([first, second])).add_prefix("v")


def is_nested(level_labels):
    """Return whether each column of the frame `level_labels` refines the previous column."""
    return all(
        level_labels.groupby(finer)[coarser].nunique().max() == 1
        for coarser, finer in pairwise(level_labels.columns)
    )
