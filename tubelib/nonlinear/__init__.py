"""Tests for a term whose parameter exists only if the term does."""

from tubelib.nonlinear import terms

__all__ = ["terms"]
