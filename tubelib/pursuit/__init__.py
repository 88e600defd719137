"""Looking at data through one-dimensional projections."""
