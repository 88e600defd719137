"""Multivariate samples with no response: tours, views and densities."""
