"""Spheres, curves, their tubes and where the tubes overlap."""
