"""band_from_estimate where the answer has a closed form."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl


def line(x):
    return np.c_[np.ones(len(x)), x]


def test_a_whole_circle_gives_the_f_test():
    def wave(t):
        return np.c_[np.cos(t), np.sin(t)]

    band = tl.band_from_estimate(wave, [3, 4], 4 * np.eye(2), {"phase": (0, 2 * np.pi)}, df=12)
    assert band.critical_value == pytest.approx(np.sqrt(2 * stats.f(2, 12).isf(0.05)), abs=0.004)
    assert band.pvalue == pytest.approx(stats.f(2, 12).sf(25 / 4 / 2), rel=0.01)
    assert list(band.to_frame())[:2] == ["phase", "estimate"]


def test_a_singular_covariance_that_has_no_variance_at_a_point():
    pinned = np.outer([-0.5, 1], [-0.5, 1])  # no variance at x = 0.5
    band = tl.band_from_estimate(line, [0, 1], pinned, (0, 2))
    assert band.critical_value == pytest.approx(stats.norm.isf(0.025), abs=1e-3)
    assert band.to_frame([0.5]).se[0] < 1e-12
    # On one side only, Z and -Z both count.
    lower = tl.band_from_estimate(line, [0, 1], pinned, (0, 2), alternative="greater")
    assert lower.critical_value == pytest.approx(stats.norm.isf(0.025), abs=0.004)


def test_a_wide_plane_gives_scheffes_band():
    band = tl.band_from_estimate(line, [0, 1, 2], np.eye(3), [(-30, 30), (-30, 30)])
    assert band.critical_value == pytest.approx(stats.chi(3).isf(0.05), abs=0.01)
    assert band.to_frame([(1, 2)]).estimate[0] == pytest.approx(5)


@pytest.mark.parametrize("form", [pd.Timestamp, pd.Timestamp.date, pd.Timestamp.to_datetime64])
def test_the_basis_receives_dates(form):
    start, end = pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-11")
    ends = form(start), form(end)
    dated = tl.band_from_estimate(
        lambda day: line((day - start) / pd.Timedelta(days=1)), [0, 1], np.eye(2), ends
    )
    plain = tl.band_from_estimate(line, [0, 1], np.eye(2), (0, 10))
    assert_allclose(dated.to_frame().upper, plain.to_frame().upper, rtol=1e-6)


def test_a_covariance_lost_in_rounding_is_refused():
    design = np.vander(np.arange(1990.0, 2021), 4)
    root = np.linalg.inv(np.linalg.qr(design)[1])
    with pytest.raises(ValueError, match="lost in rounding"):
        tl.band_from_estimate(lambda x: np.vander(x, 4), np.zeros(4), root @ root.T, (1990, 2020))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coef": [1, 2, 3]}, "cov has shape"),
        ({"coef": [1, np.nan]}, "finite"),
        ({"cov": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"cov": np.zeros((2, 2))}, "no variance"),
        ({"interval": (0, 1, 2)}, r"\(low, high\)"),
        ({"interval": (0, np.inf)}, "finite"),
        ({"basis": np.sin}, "shape"),
        ({"df": 0}, "df=0"),
        ({"link": "log"}, "links.Log"),
        ({"alternative": "greater", "level": 0.3}, "exceed 0.5"),
    ],
)
def test_invalid_input_raises_an_error(change, message):
    arguments = {"basis": line, "coef": [1, 2], "cov": np.eye(2), "interval": (0, 1)}
    with pytest.raises((TypeError, ValueError), match=message):
        tl.band_from_estimate(**arguments | change)


def test_labelled_inputs_are_matched_by_label():
    fit = smf.ols("dist ~ speed", tl.load_dataset("cars")).fit()
    expected = tl.band_from_estimate(line, fit.params, fit.cov_params(), (4, 25)).to_frame()
    reversed_cov = fit.cov_params().iloc[::-1, ::-1]
    assert_allclose(
        tl.band_from_estimate(line, fit.params, reversed_cov, (4, 25)).to_frame(), expected
    )

    def build_frame(x):
        return pd.DataFrame({"speed": x, "Intercept": 1.0})

    band = tl.band_from_estimate(build_frame, fit.params, reversed_cov, (4, 25))
    assert_allclose(band.to_frame(), expected)
    with pytest.raises(ValueError, match="Use the same labels"):
        tl.band_from_estimate(line, fit.params.add_prefix("b_"), reversed_cov, (4, 25))


def test_pointwise_limits_agree_with_statsmodels():
    fit = smf.ols("dist ~ speed", tl.load_dataset("cars")).fit()
    band = tl.band_from_estimate(line, fit.params, fit.cov_params(), (4, 25), fit.df_resid)
    expected = fit.get_prediction({"speed": [4, 15, 25]}).conf_int().T
    limits = band.compute_limits(np.array([4.0, 15, 25]), pointwise=True)
    assert_allclose(np.concatenate(limits[2:]), expected)
    dotted = [line for line in band.plot(Figure().subplots()).lines if line.get_ls() == ":"]
    assert_allclose([line.get_ydata()[[0, -1]] for line in dotted], expected[:, [0, -1]])


def compute_arm(arm, arm_count, phase):
    return np.kron(np.eye(arm_count)[arm], np.column_stack([np.cos(phase), np.sin(phase)]))


@pytest.mark.parametrize(("arm_count", "panel_count"), [(2, 1), (4, 4)])
def test_independent_groups_share_the_error_rate(arm_count, panel_count):
    bases = {f"arm {arm}": partial(compute_arm, arm, arm_count) for arm in range(arm_count)}
    arguments = (bases, np.zeros(2 * arm_count), np.eye(2 * arm_count), (0, 2 * np.pi))
    band = tl.band_from_estimate(*arguments, label="mean voltage")
    expected = stats.chi(2).ppf(0.95 ** (1 / arm_count))
    assert band.critical_value == pytest.approx(expected, abs=0.005)
    separate = tl.band_from_estimate(*arguments, joint=False)
    assert_allclose(separate.critical_value, stats.chi(2).ppf(0.95), atol=0.005)
    axes = np.ravel(band.plot())
    assert len(axes) == panel_count
    legend = axes[0].get_legend() or axes[0].figure.legends[0]
    assert "band for mean voltage" in legend.get_title().get_text()
    plt.close(axes[0].figure)
