"""Projection pursuit regression: one fitter, its estimators and their inference."""
