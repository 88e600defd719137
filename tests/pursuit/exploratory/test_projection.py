"""find_projection on known structure, on noise and on bad input."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import tubelib as tl
from tests.pursuit.exploratory.densities import generate_randu, sample_ring
from tubelib._utils.resampling import compute_resampled_pvalue

IRIS = tl.load_dataset("iris")


def test_iris_separates_into_its_clusters_without_labels():
    view = tl.find_projection(IRIS, n_resamples=39)
    assert view.scores[50:].min() - view.scores[:50].max() > 0.5
    assert view.pvalue == 1 / 40
    values = IRIS[view.columns].to_numpy() @ view.direction
    np.testing.assert_allclose((values - values.mean()) / values.std(), view.scores, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_randu_shows_its_planes(seed):
    direction = tl.find_projection(generate_randu(400), n_resamples=0, rng=seed).direction
    assert abs(direction @ [9, -6, 1]) / np.sqrt(118) > np.cos(np.radians(0.5))


@pytest.mark.parametrize("index", ["entropy", "moment"])
def test_a_plane_shows_the_ring_and_nothing_is_left(index):
    x = sample_ring(5, 600, np.random.default_rng(0))[0]
    view = tl.find_projection(x, dim=2, index=index, n_resamples=19)
    np.testing.assert_allclose(view.scores.T @ view.scores / 600, np.eye(2), atol=1e-9)
    assert np.hypot(*view.scores.T).min() > 0.5
    assert view.pvalue == 0.05 < view.next_view().pvalue


def test_further_views_find_each_source_once():
    x = np.random.default_rng(0).normal(size=(1000, 5))
    x[:, 1] = np.sign(x[:, 1]) * 3 + np.random.default_rng(1).normal(size=1000)
    x[:, 3] = np.random.default_rng(2).gamma(3, size=1000)
    first = tl.find_projection(x, n_resamples=19)
    second = first.next_view()
    assert abs(np.corrcoef(first.scores, x[:, 1])[0, 1]) > 0.98
    assert abs(np.corrcoef(second.scores, x[:, 3])[0, 1]) > 0.98
    assert first.pvalue == second.pvalue == 0.05 < second.next_view().pvalue


@pytest.mark.parametrize(("p", "index"), [(4, "entropy"), (5, "moment")])
def test_level_holds_on_correlated_and_rounded_noise(p, index):
    rng = np.random.default_rng(0)
    null = tl.find_projection(rng.normal(size=(80, p)), index=index, n_resamples=299).null
    samples = (rng.normal(size=(200, 80, p)) @ (4 * np.eye(p) + 1)).round()
    found = [tl.find_projection(x, index=index, n_resamples=0, rng=rng).statistic for x in samples]
    pvalues = compute_resampled_pvalue(found, null)
    assert np.mean(pvalues <= 0.1) == pytest.approx(0.1, abs=0.08)  # three standard errors
    assert np.mean(pvalues) == pytest.approx(0.5, abs=0.08)


def test_redundant_columns_change_nothing_and_are_named():
    redundant = IRIS.assign(one=1.0, copy=IRIS.sepal_width, petal_width=IRIS.petal_width * 1e-9)
    redundant.index += 1000
    baseline, view = (tl.find_projection(x, n_resamples=0) for x in (IRIS, redundant))
    np.testing.assert_allclose(view.scores, baseline.scores, atol=1e-6)
    assert view.left_out == ["species", "one", "copy"]
    assert "species, one, copy" in repr(view)
    assert np.isnan(view.pvalue)
    assert view.to_frame().index.equals(redundant.index)


def test_a_view_survives_pickling():
    view = tl.find_projection(IRIS, n_resamples=0)
    assert pickle.loads(pickle.dumps(view)).next_view().index == view.next_view().index


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (IRIS, {"dim": 3}, "dim=3"),
        (IRIS, {"index": "holes"}, "index='holes'"),
        (IRIS, {"bandwidth": 0}, "bandwidth=0"),
        (IRIS, {"bandwidth": 0.3, "index": "moment"}, "index='entropy'"),
        (IRIS, {"n_starts": 0}, "n_starts=0"),
        (IRIS, {"n_resamples": -1}, "n_resamples=-1"),
        (IRIS[:5], {}, "n_samples=5"),
        (IRIS[["species"]], {}, "numeric columns=0"),
        (IRIS.assign(gap=IRIS.petal_width.shift()), {}, "'gap' is NaN or inf in 1 of 150"),
        (np.ones((20, 3)), {}, "constant"),
        (np.ones((200, 101)), {}, "numeric columns=101"),
        (np.outer(np.arange(20), [1, 2]), {"dim": 2}, "lie on a line"),
    ],
)
def test_invalid_input_raises_value_error(X, options, message):
    with pytest.raises(ValueError, match=message):
        tl.find_projection(X, **options)


@pytest.mark.parametrize("dim", [1, 2])
def test_plot_matches_labels_by_index_and_shows_them_as_typed(dim):
    view = tl.find_projection(IRIS, dim=dim, n_resamples=0)
    group = pd.Series(np.where(IRIS.species == "setosa", r"$\a$", "_b"))[::-1]
    ax = view.plot(group=group)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\a$", "_b"]
    if dim == 2:
        np.testing.assert_allclose(ax.lines[0].get_xydata(), view.scores[:50])
    plt.close(ax.figure)
