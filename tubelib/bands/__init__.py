"""Simultaneous bands: each builds a shape, calibrates its `Maximum` and returns a `Band`."""
