"""Confidence bands for smoothers, which must allow for bias."""
