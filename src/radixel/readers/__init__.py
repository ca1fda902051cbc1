"""Readers that convert files to `Table` objects. `formats.py` holds the registry of formats."""
