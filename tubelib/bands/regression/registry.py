"""The registry that maps the class of a fitted model to its adapter."""

from tubelib.bands.adapters import ADAPTERS
from tubelib.bands.adapters.base import Adapter


def register_adapter(model_class: type | str, adapter: Adapter) -> None:
    """Teach `confidence_band` and `simultaneous_intervals` to accept another kind of fitted model.

    Parameters
    ----------
    model_class : type or str
        The class, or the name of the class, of the fitted object or of its ``model`` attribute.
        Subclasses do not match. An adapter that is already registered for it is replaced.
    adapter : callable
        A function from the fitted object to a `ModelEstimate`.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import tubelib as tl
    >>> class LineFit:
    ...     coef = np.array([1.0, 0.5])
    ...     cov = np.diag([0.04, 0.01])
    >>> def adapt_line(fit):
    ...     return tl.ModelEstimate(
    ...         fit.coef,
    ...         fit.cov,
    ...         design=lambda points: np.vander(points["dose"], 2, increasing=True),
    ...         predictors=pd.DataFrame({"dose": [0, 1, 2]}),
    ...     )
    >>> tl.register_adapter(LineFit, adapt_line)
    >>> tl.confidence_band(LineFit()).to_frame([2]).estimate.tolist()
    [2.0]
    """
    if not (isinstance(model_class, type | str) and callable(adapter)):
        raise TypeError(f"Give a class and a function; got {model_class!r} and {adapter!r}.")
    ADAPTERS[model_class if isinstance(model_class, str) else model_class.__name__] = adapter
