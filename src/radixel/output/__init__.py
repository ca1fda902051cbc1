"""Serialisation of results: tables, figures, the HTML report and model files."""
