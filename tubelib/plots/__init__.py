"""Plots of results. They follow the caller's matplotlib settings; the notebooks use `STYLE`.

>>> import matplotlib.pyplot as plt
>>> with plt.style.context(STYLE):
...     plt.rcParams["axes.spines.top"]
False
"""

from pathlib import Path

STYLE = Path(__file__).with_name("tubelib.mplstyle")
