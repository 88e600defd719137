"""Log-linear models of contingency tables, and searches for their terms."""
