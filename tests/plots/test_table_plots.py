"""Plots of log-linear fits show the right numbers, and a user's labels as text."""

import numpy as np
from matplotlib.figure import Figure

import tubelib as tl

HAIR = tl.load_dataset("hair_eye_color").replace("Blond", r"$\frac$")


def test_the_residual_plot_names_the_worst_cell():
    fit = tl.loglinear(HAIR, 1, "count")
    ax = fit.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), fit.to_frame()[["fitted", "residual"]])
    assert ax.get_legend().get_texts()[0].get_text() == r"$\frac$, Blue, Female"


def test_the_path_plot_names_each_step():
    search = tl.stepwise_loglinear(HAIR.rename(columns={"eye": r"$\frac$"}), "count", n_resamples=0)
    ax = search.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(ax.lines[0].get_xdata(), search.path["g2"])
    assert ax.get_yticklabels()[1].get_text() == r"add hair:$\frac$"
