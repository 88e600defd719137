"""The combinators of null distributions, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from tubelib.bands.distributions import MaximumTail, MinimumTail, StudentizedTail


@pytest.mark.parametrize(("combine", "index"), [(MinimumTail, 0), (MaximumTail, 1)])
def test_the_tail_and_its_quantile_come_from_the_same_part(combine, index):
    parts = [stats.chi(2), stats.chi(3)]
    tail = combine(parts)
    assert tail.isf(0.05) == parts[index].isf(0.05)
    assert tail.logsf(np.array(tail.isf(0.05))) == pytest.approx(np.log(0.05))


@pytest.mark.parametrize("df", [10, 30])
def test_a_studentized_circle_has_hotellings_distribution(df):
    """On a whole circle, the largest squared t statistic is Hotelling's T^2 in 2 dimensions."""
    score = StudentizedTail(stats.chi(2), sides=2, df=df, manifold_dim=1).isf(0.05)
    expected = np.sqrt(2 * df / (df - 1) * stats.f(2, df - 1).isf(0.05))
    # The formula treats one point's share of the tail as fixed, so it is only approximate.
    error = stats.t.isf(special.ndtr(-score), df) - expected
    uncorrected_error = stats.t.isf(special.ndtr(-stats.chi(2).isf(0.05)), df) - expected
    assert abs(error) < 0.35 * abs(uncorrected_error)
