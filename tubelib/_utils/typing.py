"""Type aliases that every package shares."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

#: An array of any dtype; floating point unless its docstring says otherwise.
type Array = NDArray[Any]
type IntArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
#: An argument of `numpy.random.default_rng`.
type Seed = int | np.random.Generator | None
type Alternative = Literal["two-sided", "greater", "less"]
#: The error model: estimated from the residuals, or independent Gaussian with one variance.
type Errors = Literal["auto", "iid"]
