"""Table semantics (names, kinds, categories and batches) and conversion from data frames."""
