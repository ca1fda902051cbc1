"""Estimators with the scikit-learn interface. They are thin wrappers around the pipeline."""
