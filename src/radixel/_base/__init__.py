"""Utilities that every layer may import: errors, types, threads, progress and optional imports."""

__version__ = "0.2.0"
