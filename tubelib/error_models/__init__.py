"""The error model behind ``errors="auto"``: unequal variance, serial correlation and skewness.

`variance` fits a smooth log variance, `autocorrelation` weighs a grid of spectra, and `posterior`
combines the two. A new departure from independent errors is a new row of spectra in
`autocorrelation.build_spectra`, or a new block of columns in `variance.build_variance_design`.
"""
