"""The limits of a band are ordered and inside the range of the mean, for every link."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from tubelib.bands.band import Band
from tubelib.bands.distributions import Calibration, Guarantee
from tubelib.bands.links import convert_link
from tubelib.bands.pointwise import PointEstimates
from tubelib.inputs.axis import Axis, Domain

links = sm.families.links
UNIT = (0, 1)
POSITIVE = (0, np.inf)
REAL = (-np.inf, np.inf)
# Each link, the range of the mean, and an estimate of the mean.
CASES = [
    *[(link(), UNIT, 0.3) for link in (links.Logit, links.Probit, links.Cauchy, links.CLogLog)],
    *[(link(), UNIT, 0.3) for link in (links.LogLog, links.LogC, links.Log, links.Identity)],
    *[(link(), POSITIVE, 4.4) for link in (links.Log, links.Sqrt, links.Identity)],
    *[(link(), POSITIVE, 4.4) for link in (links.InverseSquared, links.NegativeBinomial)],
    (links.InversePower(), POSITIVE, 4.4),
    (links.InversePower(), REAL, -4.4),
    (links.InversePower(), REAL, 4.4),
]


@pytest.mark.parametrize(("link", "mean_range", "mean"), CASES)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(log_se=st.floats(-8, 3))
def test_limits_are_ordered_and_agree_with_check(link, mean_range, mean, log_se):
    predictor = link(np.array([mean]))
    band = Band(
        Domain((Axis.over("x", 0, 1, size=2),)),
        Calibration(0.95, stats.chi(2), "scheffe", Guarantee("exact")),
        lambda x: PointEstimates(predictor, np.exp([log_se])),
        covers="the mean",
        link=convert_link(link, mean_range),
    )
    estimate, _, lower, upper = np.ravel(band.compute_limits(np.zeros(1)))
    assert_allclose(estimate, mean)
    assert mean_range[0] <= lower < mean < upper <= mean_range[1]
    for limit, sign in [(lower, -1), (upper, 1)]:
        if limit not in (*mean_range, 0) and abs(limit) > 1e-6 and abs(limit - 1) > 1e-6:
            deviations = band.check([limit, limit]).deviations
            assert_allclose(deviations, sign * band.critical_value, rtol=1e-5)
