"""Type aliases, argument checks, linear algebra, progress bars, resampling and result printing."""
