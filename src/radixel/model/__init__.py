"""Fitted projections and classifiers as immutable records. This package predicts but never fits."""
