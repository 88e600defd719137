"""Confidence bands for linear and generalised linear models."""
