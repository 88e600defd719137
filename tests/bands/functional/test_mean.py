"""Bands for mean curves, against t tests and simulated coverage."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl
from tests.bands.functional.populations import (
    MEAN,
    draw_local_exponential,
    draw_sample,
    draw_smooth,
    simulate_mean_coverage,
)


def test_flat_curves_give_the_t_tests():
    a, b = np.random.default_rng(0).normal([[1], [0]], [[1], [3]], size=(2, 9))
    one, other = np.outer(a, np.ones(5)), np.outer(b, np.ones(5))
    for band, test in [
        (tl.mean_band(one), stats.ttest_1samp(a, 0)),
        (tl.mean_band(one, other, paired=True), stats.ttest_rel(a, b)),
        (tl.mean_band(one, other[:6]), stats.ttest_ind(a, b[:6], equal_var=False)),
    ]:
        assert band.pvalue == pytest.approx(test.pvalue, rel=1e-5)
        assert_allclose(band.to_frame().iloc[0, -2:], test.confidence_interval(), rtol=1e-5)


@pytest.mark.parametrize(
    ("population", "sizes"),
    [(draw_smooth, (6,)), (draw_smooth, (8, 20)), (draw_local_exponential, (15,))],
)
def test_coverage(population, sizes):
    assert 0.935 < simulate_mean_coverage(population, sizes, 600) < 0.98


def test_a_small_steady_shift_excludes_zero_exactly_when_the_test_rejects():
    rng, rejected = np.random.default_rng(0), []
    before, noise = draw_smooth(rng, 12), (draw_smooth(rng, 12) - MEAN) / 20
    for shift in np.linspace(0, 0.5, 21):
        band = tl.mean_band(before + shift + noise, before, paired=True)
        frame = band.to_frame()
        rejected.append(band.pvalue < 0.05)
        assert rejected[-1] == ((frame.lower > 0) | (frame.upper < 0)).any()
    assert rejected[-1] and not rejected[0]
    assert tl.mean_band(before + 0.5 + noise, before).pvalue > 0.5


def test_pairs_are_matched_by_label_and_never_assumed():
    rng = np.random.default_rng(0)
    left, right = (pd.DataFrame(draw_smooth(rng, 6), index=list("abcdef")) for _ in range(2))
    expected = tl.mean_band(left - right).to_frame()
    assert_allclose(tl.mean_band(left, right[::-1], paired=True).to_frame(), expected)
    with pytest.raises(ValueError, match="paired=True if"):
        tl.mean_band(left, right)
    with pytest.raises(ValueError, match=r"\['a'\] are in only one"):
        tl.mean_band(left, right[1:], paired=True)
    right.iloc[0] = np.nan
    band = tl.mean_band(left, right, paired=True, missing="drop")
    assert_allclose(band.to_frame(), tl.mean_band((left - right)[1:]).to_frame())
    assert "no pair: a" in repr(band)


def test_strides_are_averaged_within_subjects():
    curves, subject = draw_smooth(np.random.default_rng(0), 12), list("abacbddddeca")
    means = pd.DataFrame(curves).groupby(np.array(subject)).mean()
    assert_allclose(
        tl.mean_band(curves, subject=subject).to_frame(), tl.mean_band(means).to_frame()
    )


def test_groups_on_either_side_of_the_wrapping_point():
    noise = np.random.default_rng(0).normal(0, 0.2, size=(2, 10, 30))
    with pytest.raises(ValueError, match="wrap=360"):
        tl.mean_band(178 + noise[0], -178 + noise[1])
    band = tl.mean_band(178 + noise[0], -178 + noise[1], wrap=360)
    assert_allclose(band.to_frame().estimate, -4, atol=0.4)


def test_two_grids_are_refused():
    curves = draw_smooth(np.random.default_rng(0), 6)
    with pytest.raises(ValueError, match="need one grid"):
        tl.mean_band(curves, curves[:, ::2])


def test_each_side_has_its_own_mean_and_absent_strides_are_skipped():
    left, right = draw_sample(8), draw_sample(6, seed=1)
    curves = tl.Curves.of(
        np.r_[left, right], subjects=[*range(8), *range(6)], sides="L" * 8 + "R" * 6
    )
    frame = tl.mean_band(curves).to_frame()
    assert_allclose(frame.estimate, np.r_[left.mean(axis=0), right.mean(axis=0)])
    assert_allclose(frame.se, np.r_[stats.sem(left), stats.sem(right)])
