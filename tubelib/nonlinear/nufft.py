"""A fast Fourier transform in which neither times nor frequencies are evenly spaced (type 3)."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import polynomial
from scipy import fft, sparse, special

from tubelib._utils.typing import Array

# The Kaiser-Bessel shape parameter per cell of the kernel's width, for twofold oversampling.
KERNEL_SHAPE = 0.74 * math.pi


class NonuniformTransform:
    """The map from (n, k) values to their (m, 2, k) sums with cos and sin of 2 pi tau x.

    The values are spread on a grid, transformed and interpolated, and the kernel is deconvolved
    both times. This gives about 8 digits, or 3 in single precision. x must be centred.
    """

    def __init__(self, x: Array, tau: Array, dtype: type = np.float64) -> None:
        width = 5 if dtype is np.float32 else 10
        centre = (tau.min() + tau.max()) / 2
        max_x = np.abs(x).max()
        spacing = min(0.5 / (np.ptp(tau) or 1e-300), max_x)
        half_count = int(max_x / spacing) + width
        self._cells = np.arange(-half_count, half_count + 1)
        size = fft.next_fast_len(4 * half_count)
        phases = np.exp(2j * np.pi * centre * x)
        spread = _build_kernel(x / spacing + half_count, phases, len(self._cells), width)
        self._spread = spread.T.astype(np.result_type(dtype, np.complex64), copy=False)
        cycles = (tau - centre) * spacing
        gather = _build_kernel(cycles * size, 1 / _transform_kernel(cycles, width), size, width)
        self._gather = gather.astype(dtype, copy=False)
        self._attenuation: Array = _transform_kernel(self._cells / size, width).astype(dtype)

    def __call__(self, values: Array) -> Array:
        values = values.astype(self._gather.dtype, order="C")
        grid = np.zeros((self._gather.shape[1], values.shape[1]), self._spread.dtype)
        grid[self._cells] = (self._spread @ values) * (1 / self._attenuation[:, None])
        grid = fft.ifft(grid, axis=0, norm="forward", overwrite_x=True)
        return np.stack([self._gather @ grid.real, self._gather @ grid.imag], axis=1)


def _build_kernel(positions: Array, heights: Array, size: int, width: int) -> sparse.csr_array:
    """Return a matrix with one Kaiser-Bessel kernel in each row, on a cyclic grid."""
    first_cells = np.ceil(positions - width / 2)
    offsets = first_cells - (positions - width / 2) - 0.5
    values = polynomial.polyvander(offsets, width) @ _fit_kernel(width) * heights[:, None]
    cells = first_cells.astype(np.int32)[:, None] + np.arange(width, dtype=np.int32)
    row_starts = np.arange(0, cells.size + 1, width, dtype=np.int32)
    entries = (values.ravel(), cells.ravel() % size, row_starts)
    return sparse.csr_array(entries, (len(positions), size))


@cache
def _fit_kernel(width: int) -> Array:
    """Return a polynomial for each cell of the kernel, which is much faster than `i0`."""
    offsets = np.cos(np.linspace(0, math.pi, 4 * width)) / 2
    distances = offsets[:, None] + np.arange(width) - (width - 1) / 2
    values = special.i0(KERNEL_SHAPE * np.sqrt(np.maximum(width**2 - 4 * distances**2, 0)))
    return polynomial.polyfit(offsets, values, width)


def _transform_kernel(frequency: Array, width: int) -> Array:
    """Return the Fourier transform of the kernel."""
    root = np.sqrt(KERNEL_SHAPE**2 - (np.pi * frequency) ** 2)
    return np.sinh(width * root) / root
