"""Serialisation for the current model format.

Every key is a string literal, so that renaming an attribute cannot change the file format.
"""
