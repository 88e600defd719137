"""The data sets that come with the package; ``data/SOURCES.md`` credits them."""

from pathlib import Path

lazy import pandas as pd

lazy from tubelib._utils.validation import check_choice

_PACKAGE = Path(__file__).resolve().parent
#: The directory that holds data/ and notebooks/: the package once installed, else the checkout.
ROOT = _PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
IN_CHECKOUT = ROOT != _PACKAGE


def list_datasets() -> list[str]:
    """Return the names that `load_dataset` knows: one for each CSV file in ``data/``."""
    return sorted(path.stem for path in (ROOT / "data").glob("*.csv"))


def load_dataset(name: str) -> pd.DataFrame:
    """Read one of the packaged data sets into a new frame, without using the network.

    Parameters
    ----------
    name : str
        The name of a CSV file in ``data/``, without its extension, such as "gait" or "mcycle".
        An unknown name raises an error that lists them all.

    Returns
    -------
    DataFrame
        The data set.

    Examples
    --------
    >>> import tubelib as tl
    >>> gait = tl.load_dataset("gait")
    >>> gait.shape, list(gait.columns)
    ((780, 4), ['subject', 'time', 'hip', 'knee'])
    """
    check_choice("name", name, list_datasets())
    return pd.read_csv(ROOT / "data" / f"{name}.csv")
