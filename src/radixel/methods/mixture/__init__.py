"""Gaussian mixtures with fourteen covariance models, selected by BIC or ICL."""
