"""Prediction bands, and bands for means, from samples of curves."""
