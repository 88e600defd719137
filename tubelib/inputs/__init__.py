"""Conversion of frames, columns, dates, formulas and curves to validated arrays."""
