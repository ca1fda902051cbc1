"""The fitting algorithms, which access the data only through `radixel.matrix`."""
