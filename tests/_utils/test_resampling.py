import joblib
import numpy as np
import pytest

from tubelib._utils import progress
from tubelib._utils.resampling import compute_resampled_pvalue, resample

normals = np.random.Generator.standard_normal  # Workers can import it, unlike this module.


def test_draws_depend_on_the_seed_and_not_on_the_workers():
    draws = resample(normals, 250)
    assert len(set(draws)) == 250
    assert np.array_equal(draws, resample(normals, 250, n_jobs=2))
    assert not np.array_equal(draws, resample(normals, 250, rng=1))


def test_the_multiprocessing_backend_gives_the_same_draws():
    with joblib.parallel_config(backend="multiprocessing"):
        draws = resample(normals, 250, n_jobs=2)
    assert np.array_equal(draws, resample(normals, 250))


def test_no_progress_bar_in_captured_output(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    resample(normals, 10)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("count", [0, -1, 2.5])
def test_an_invalid_count_raises_value_error(count):
    with pytest.raises(ValueError, match=f"n_resamples={count}"):
        resample(normals, count)


def test_pvalue_counts_ties_and_is_never_zero():
    observed = [0, 0.1 + 0.2, 9, np.inf]
    assert compute_resampled_pvalue(observed, [0.1, 0.3, 1]).tolist() == [1, 0.75, 0.25, 0.25]


def test_a_dask_cluster_does_the_work_and_gives_the_same_draws():
    distributed = pytest.importorskip("distributed")

    def on_cluster(generator, size):
        distributed.get_worker()  # raises anywhere else
        return generator.normal(size=size)

    cluster = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**cluster), joblib.parallel_config(backend="dask"):
        draws = resample(on_cluster, 250, batch=10)
    assert np.array_equal(draws, resample(normals, 250, batch=10))
