"""Argument checks. Each error message gives the name, the constraint and the value."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if value not in list(choices):
        raise ValueError(f"{name}={value!r} is not known; use {' or '.join(map(repr, choices))}.")


def check_scalar(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    integer: bool = False,
    closed: tuple[bool, bool] = (True, False),
    remedy: str = "",
) -> None:
    """Raise ValueError unless `value` is a number in the interval from `low` to `high`.

    `closed` says whether the interval includes its lower and its upper end.

    >>> check_scalar("span", 2, 0, 1, closed=(False, True))
    Traceback (most recent call last):
    ValueError: span=2 must be a number in (0, 1].
    """
    if isinstance(value, Integral if integer else Real):
        number = float(value)
        is_above_low = number > low or (closed[0] and number == low > -math.inf)
        is_below_high = number < high or (closed[1] and number == high)
        if is_above_low and is_below_high:
            return
    kind = "an integer" if integer else "a number"
    left = "[" if closed[0] and low > -math.inf else "("
    right = "]" if closed[1] else ")"
    message = f"{name}={value!r} must be {kind} in {left}{low:g}, {high:g}{right}. {remedy}"
    raise ValueError(message.strip())


def check_level(level: float) -> None:
    """Raise ValueError unless `level` is strictly between 0 and 1."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level={level!r} must lie between 0 and 1; for 95%, pass 0.95.")


def check_shape(
    name: str, values: ArrayLike, expected: tuple[int | str, ...], remedy: str = ""
) -> None:
    """Raise ValueError unless `values` has the `expected` shape; a string matches any length.

    >>> check_shape("X", [1, 2, 3], ("n", 2))
    Traceback (most recent call last):
    ValueError: X has shape (3,); expected (n, 2).
    """
    shape = np.shape(values)
    if len(shape) != len(expected) or any(
        not isinstance(size, str) and size != actual
        for size, actual in zip(expected, shape, strict=True)
    ):
        description = str(expected).replace("'", "")
        raise ValueError(f"{name} has shape {shape}; expected {description}. {remedy}".strip())


def check_finite(name: str, values: ArrayLike, remedy: str = "") -> None:
    """Raise ValueError if `values` holds NaN or an infinity, with the index of the first."""
    array = np.atleast_1d(values)
    is_finite = np.isfinite(array)
    if not is_finite.all():
        index = np.argwhere(~is_finite)[0].tolist()
        message = f"{name} must be finite; got {array[*index]} at index {index}. {remedy}"
        raise ValueError(message.strip())


def check_max_size(description: str, size: float, limit: int, remedy: str = "") -> None:
    """Raise ValueError if `size` exceeds `limit`.

    >>> check_max_size("The row count of X", 2000, 1000, "Take a subsample.")
    Traceback (most recent call last):
    ValueError: The row count of X is 2,000, above the limit of 1,000. Take a subsample.
    """
    if size > limit:
        message = f"{description} is {size:,.0f}, above the limit of {limit:,}. {remedy}"
        raise ValueError(message.strip())
