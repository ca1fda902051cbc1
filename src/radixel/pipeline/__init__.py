"""The fitting pipeline, which turns a table and options into an immutable model."""
