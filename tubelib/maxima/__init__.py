"""The distribution of the maximum of a Gaussian process over a shape on the sphere."""
