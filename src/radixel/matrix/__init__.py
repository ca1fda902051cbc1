"""Statistics and matrix products over each type of storage, independent of any model."""
