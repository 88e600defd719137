"""Nonlinear terms for `nonlinear_test`: families of columns, one for each value of tau.

Each term takes the predictor x as an array, a Series or the name of a column of the test's `data`,
and has a default interval for tau. Dates count as days since the earliest one, and durations as
days. To add a term, subclass `Term`.

>>> import tubelib as tl
>>> term = tl.terms.broken_stick([1, 2, 3, 5, 8])
>>> term.interval
(2.0, 5.0)
>>> term([2.5])
array([[0. , 0. , 0.5, 2.5, 5.5]])
"""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_scalar
from tubelib.inputs.model_frame import build_model_frame

MAX_CYCLE_COUNT = 500_000  # in a sinusoid's interval: every frequency of a million even times
END_DIVISOR = 20  # default intervals treat 1 / 20 of the distinct x as one end of the data
# Gaps between random times are exponential: their lowest decile is a tenth of their median or so.
MIN_REGULAR_GAP_RATIO = 0.7


class Term:
    """The base class of terms. A call with m values of tau returns their columns as (m, n).

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The predictor, or the name of its column.
    """

    name: str
    formula = "term(tau)"
    min_distinct_count = 3

    def __init__(self, x: ArrayLike) -> None:
        self.x = x

    def __call__(self, tau: ArrayLike) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluate(self._encode_x(), np.reshape(tau, (-1, 1))), float)

    def __repr__(self) -> str:
        return f"{self.name} term: {self.formula}"

    @property
    def interval(self) -> tuple[float, float]:
        """The default interval for tau."""
        x = self._encode_x()
        distinct = np.unique(x[np.isfinite(x)])
        if len(distinct) < self.min_distinct_count:
            raise ValueError(
                f"x has {len(distinct)} distinct value(s), and the {self.name} term needs at least "
                f"{self.min_distinct_count}. Use a linear model, or collect data at more values."
            )
        low, high = self._propose_interval(distinct)
        return float(low), float(high)

    def _evaluate(self, x: Array, tau: Array) -> Array:
        """Return the columns, for x of shape (n,) and tau of shape (m, 1)."""
        raise NotImplementedError

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        """Return the default interval for tau, from the distinct x in increasing order."""
        raise ValueError("A custom term needs an interval for tau, such as interval=(0.1, 5).")

    def _replace_x(self, x: Array) -> Self:
        term = copy(self)
        term.x = x
        return term

    def _encode_x(self) -> Array:
        if isinstance(self.x, str):
            raise ValueError(f"x={self.x!r} names a column; give its values to use the term alone.")
        if isinstance(self.x, np.ndarray) and self.x.dtype == float:
            return np.ma.filled(self.x, np.nan)
        return build_model_frame(x=self.x, missing="keep").get_vector("x")


class exponential(Term):
    """Model decay (tau < 0) or growth (tau > 0) by exp(tau x).

    The default interval ends, on either side, where the term changes by a factor of exp(3) across
    the first or last twentieth of the distinct x, or between the outermost two.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The predictor, or the name of its column.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.exponential([0, 1, 2]).interval
    (-3.0, 3.0)
    """

    name = "exponential"
    formula = "exp(tau x)"

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return np.exp(tau * x)

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        end_count = max(len(x) // END_DIVISOR, 1)
        return -3 / (x[end_count] - x[0]), 3 / (x[-1] - x[-1 - end_count])


class michaelis_menten(Term):
    """Model saturation by x / (tau + x), which is half of its limit at x = tau.

    The default interval runs from a tenth of the smallest positive x to ten times the largest.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The concentration, which is not negative, or the name of its column.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.michaelis_menten([0, 1, 3])([1])
    array([[0.  , 0.5 , 0.75]])
    """

    name = "Michaelis-Menten"
    formula = "x / (tau + x)"

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return x / (tau + x)

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        if x[0] < 0:
            raise ValueError(f"x holds {x[0]:g}, but a dose cannot be negative; undo any log.")
        return x[x > 0][0] / 10, 10 * x[-1]


class emax(michaelis_menten):
    """Model a dose response by x / (tau + x), where tau is the ED50: the dose of half the effect.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The dose, which is not negative, or the name of its column.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.emax([0, 1, 3]).interval
    (0.1, 30.0)
    """

    name = "Emax"


class sigmoid_emax(michaelis_menten):
    """Model an S-shaped dose response by x^h / (tau^h + x^h), where tau is the ED50.

    The default interval runs from half the smallest positive x to twice the largest. To allow for
    several Hill coefficients h, pass a list of these terms to the test.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The dose, which is not negative, or the name of its column.
    hill : float, default=3
        The Hill coefficient h. The curve is steeper for larger values, and 1 gives `emax`.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.sigmoid_emax([0, 1, 3], hill=2)([1])
    array([[0. , 0.5, 0.9]])
    """

    def __init__(self, x: ArrayLike, hill: float = 3) -> None:
        check_scalar("hill", hill, 0, closed=(False, False))
        super().__init__(x)
        self.hill = hill
        self.name = f"sigmoid Emax (hill={hill:g})"
        self.formula = f"x^{hill:g} / (tau^{hill:g} + x^{hill:g})"

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return 1 / (1 + (tau / x) ** self.hill)

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        low, high = super()._propose_interval(x)
        return 5 * low, high / 5


class broken_stick(Term):
    """Model a change of slope at the breakpoint tau by max(x - tau, 0).

    The term adds x to the default linear part. The default interval runs from the second distinct
    x to the last but one, which includes every breakpoint that the data can distinguish.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The predictor, or the name of its column.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.broken_stick([1, 2, 3, 5])([2])
    array([[0., 0., 1., 3.]])
    """

    name = "broken stick"
    formula = "max(x - tau, 0)"

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return np.maximum(x - tau, 0)

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        return x[1], x[-2]


class step(Term):
    """Model a change of level after the changepoint tau by the indicator of x > tau.

    The default interval leaves at least a twentieth of the distinct x on either side, so that in a
    long series one outlier at an end is not taken for a step.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The predictor, or the name of its column.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.step([1, 2, 3, 5])([2])
    array([[0., 0., 1., 1.]])
    """

    name = "step"
    formula = "(x > tau)"
    min_distinct_count = 2

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return np.heaviside(x - tau, 0)

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        end_count = max(len(x) // END_DIVISOR, 1)
        return x[end_count - 1], x[-1 - end_count]


class sinusoid(Term):
    """Model a cycle by cos(2 pi tau x + phase), with the frequency tau in cycles per unit of x.

    A call returns the cosines and sines, with shape (m, 2, n). The default interval starts at half
    a cycle over the record. For regular times it ends as far below the Nyquist frequency, half a
    cycle per gap. Irregular times have no such limit: their gap is taken to be the lowest decile
    of the gaps, or a tenth of the mean gap if that is larger.

    Parameters
    ----------
    x : str, Series or array_like of shape (n,)
        The times, which may be irregular, or the name of their column.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.sinusoid(range(11)).interval
    (0.05, 0.45)
    """

    name = "sinusoid"
    formula = "cos(2 pi tau x + phase)"
    min_distinct_count = 4

    def _evaluate(self, x: Array, tau: Array) -> Array:
        angles = 2 * np.pi * tau * x
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        gaps = np.diff(x)
        decile, median = np.quantile(gaps, [0.1, 0.5])
        gap = median if decile > MIN_REGULAR_GAP_RATIO * median else decile
        low = 0.5 / (x[-1] - x[0])
        high = min(0.5 / max(gap, gaps.mean() / 10), 2 * low * MAX_CYCLE_COUNT)
        return low, high - low


class fixed(Term):
    """Model a candidate shape that has no free parameter, as in MCP-Mod.

    Parameters
    ----------
    values : str, Series, array_like of shape (n,) or callable
        The shape's value in each row, or the name of that column. With `x`, a function of x.
    x : str, Series, array_like of shape (n,) or None, default=None
        The predictor to which the function `values` is applied. The fit is then drawn along x.
    name : str, default="fixed"
        The name by which the result reports this shape.

    Examples
    --------
    >>> import tubelib as tl
    >>> linear = tl.terms.fixed("dose", name="linear")
    >>> umbrella = tl.terms.fixed(lambda dose: dose - 0.85 * dose**2, "dose", name="umbrella")
    >>> biom = tl.load_dataset("biom")
    >>> tl.nonlinear_test("resp", [linear, umbrella], data=biom).term.name
    'umbrella'
    """

    formula = "shape(x)"
    min_distinct_count = 2

    def __init__(
        self,
        values: ArrayLike | Callable[[Array], ArrayLike],
        x: ArrayLike | None = None,
        *,
        name: str = "fixed",
    ) -> None:
        if callable(values) == (x is None):
            raise TypeError(
                "Call fixed(values) with one value for each row, or fixed(function, x)."
            )
        super().__init__(values if x is None else x)  # type: ignore[arg-type]
        self.function = values if callable(values) else np.asarray
        self.name = name

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return _check_columns(np.array([self.function(x)] * len(tau)), len(tau), len(x))

    def _propose_interval(self, x: Array) -> tuple[float, float]:
        return 0, 0


class custom(Term):
    """Model any function of x and tau.

    Parameters
    ----------
    function : callable
        Maps x of shape (n,) and tau of shape (m, 1) to an array of shape (m, n).
    x : str, Series or array_like of shape (n,)
        The predictor, or the name of its column.
    name : str, default="custom"
        The name by which the result reports this term.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.terms.custom(lambda x, tau: x**tau, [1, 2, 3], name="power")([2])
    array([[1., 4., 9.]])
    """

    def __init__(
        self, function: Callable[..., ArrayLike], x: ArrayLike, *, name: str = "custom"
    ) -> None:
        if not callable(function):
            raise TypeError(f"function is a {type(function).__name__}; call custom(function, x).")
        super().__init__(x)
        self.function = function
        self.name = name

    def _evaluate(self, x: Array, tau: Array) -> Array:
        return _check_columns(self.function(x, tau), len(tau), len(x))


class _RowTerm(custom):
    """A function of tau alone, as a term whose x is the row index."""

    def __init__(self, function: Callable[[Array], ArrayLike], row_count: int) -> None:
        super().__init__(function, np.arange(row_count, dtype=float))
        self.row_count = row_count

    def _evaluate(self, x: Array, tau: Array) -> Array:
        try:
            columns = self.function(tau[:, 0])
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The term failed on an array of {len(tau)} values of tau ({error}). It must "
                f"return shape ({len(tau)}, {self.row_count}), as np.exp(np.outer(tau, x)) does. "
                "For a function of x and tau, use terms.custom(function, x)."
            ) from error
        return _check_columns(columns, len(tau), self.row_count)[:, x.astype(int)]


def _check_columns(columns: ArrayLike, tau_count: int, row_count: int) -> Array:
    """Return the output of a user's function as floats, after checking its shape and dtype."""
    values = np.asarray(columns)
    if values.shape != (tau_count, row_count) or values.dtype.kind not in "fiub":
        raise ValueError(
            f"The term returned {values.dtype} of shape {values.shape} for {tau_count} values of "
            f"tau; it must return real numbers of shape ({tau_count}, {row_count})."
        )
    return values.astype(float, copy=False)
