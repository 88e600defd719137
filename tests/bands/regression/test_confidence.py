"""confidence_band against statsmodels, closed forms, large simulations, and awkward data."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from scipy.interpolate import BSpline

import tubelib as tl
from tests.bands.regression.helpers import build_classical_band

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
LIMITS = ["estimate", "se", "lower", "upper"]
CUBIC = "y ~ x + I(x**2) + I(x**3)"
GIRLS = "Menarche + I(Total - Menarche)"
SPLINE = "y ~ bs(x, df=6)"


def generate_data(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x, g = np.linspace(0, 10, n), np.resize(["b", "a", "c"], n)
    y = np.sin(x) + (g == "b") * x / 5 + rng.normal(0, 0.3, n)
    return pd.DataFrame(
        {"x": x, "y": y, "g": g, "z": rng.normal(size=n), "w": rng.uniform(1, 3, n)}
    )


def assert_bands_equal(one, other, tolerance=1e-6):
    one, other = one.to_frame()[LIMITS], other.to_frame()[LIMITS]
    assert_allclose(one, other, atol=tolerance * one.se.max(), rtol=0)


def simulate_coverage(band, design, rows, sd=1.0, draws=40_000):
    """The share of least squares fits to pure noise that the band's multiplier would cover."""
    q, r = np.linalg.qr(design / np.reshape(sd, (-1, 1)))
    loadings = np.linalg.solve(r.T, rows.T)
    loadings /= np.linalg.norm(loadings, axis=0)
    noise = np.random.default_rng(1).standard_normal((draws, len(q)))
    scores = noise @ q
    s = np.sqrt(((noise - scores @ q.T) ** 2).sum(axis=1) / (len(q) - q.shape[1]))
    errors = scores @ loadings
    worst = (np.abs(errors) if band.alternative == "two-sided" else errors).max(axis=1)
    return np.mean(worst / s <= band.critical_value)


def compute_naiman_value(tube_value, dim, df):
    """Solve JJ (2.15) by quadrature, for the curve whose length gives `tube_value` in (2.16)."""
    df = min(df, 1e7)
    length = np.pi * (0.05 - 2 * stats.t.sf(tube_value, df)) * (1 + tube_value**2 / df) ** (df / 2)

    def compute_tail(c):
        radii = np.linspace(c + 1e-9, 12, 2000)
        squared_cosines = (c / radii) ** 2
        tube = length / np.pi * (1 - squared_cosines) ** (dim / 2 - 1)
        caps = special.betaincc(0.5, (dim - 1) / 2, squared_cosines)
        density = stats.f.pdf(radii**2 / dim, dim, df) * 2 * radii / dim
        return np.trapezoid(np.minimum(1, tube + caps) * density, radii)

    return optimize.brentq(lambda c: compute_tail(c) - 0.05, 2, 4, xtol=1e-5)


# The tube values come from quadrature, and the true ones from simulations with a standard error
# below 0.0005, both made without this library.
@pytest.mark.parametrize(
    ("name", "formula", "family", "tube", "true", "scheffe"),
    [
        ("cars", "dist ~ speed + I(speed**2) + I(speed**3)", None, 2.83372, 2.81458, 3.20876),
        ("mcycle", "accel ~ bs(times, df=10)", None, 3.15886, 3.14342, 4.53293),
        ("menarche", f"{GIRLS} ~ Age", "binomial", 2.49458, 2.44372, 2.44775),
        ("menarche", f"{GIRLS} ~ poly(Age, 3)", "binomial", 2.76267, 2.73914, 3.08022),
    ],
)  # fmt: skip
def test_reference_critical_values(name, formula, family, tube, true, scheffe):
    bands = {
        method: build_classical_band(formula, tl.load_dataset(name), family=family, method=method)
        for method in ("exact", "tube", "naiman", "scheffe")
    }
    assert bands["exact"].critical_value == pytest.approx(true, abs=0.005)
    assert bands["exact"].tube_value == pytest.approx(tube, abs=1e-4)
    assert bands["scheffe"].critical_value == pytest.approx(scheffe, abs=1e-4)
    assert bands["tube"].critical_value == pytest.approx(min(tube, scheffe), abs=1e-4)
    df = bands["exact"].calibration.marginal.df
    naiman = compute_naiman_value(tube, bands["exact"].function.cov_factor.shape[1], df)
    assert bands["naiman"].critical_value == pytest.approx(min(naiman, scheffe), abs=1e-3)


def test_reference_value_at_large_n_without_a_copy_of_the_design():
    x = (np.arange(100_000) + 0.5) / 1e5
    data = pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(size=len(x))})
    fit = smf.ols("y ~ bs(x, knots=np.arange(1, 8) / 8, lower_bound=0, upper_bound=1)", data).fit()
    build_classical_band(smf.ols(SPLINE, generate_data()).fit())  # loads the modules
    tracemalloc.start()
    band = build_classical_band(fit, over={"x": (0, 1)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert band.critical_value == pytest.approx(3.08678, abs=0.005)
    assert band.tube_value == pytest.approx(3.09874, abs=1e-4)
    assert peak < fit.model.exog.nbytes


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_every_route_gives_one_answer(engine, monkeypatch):
    monkeypatch.setattr("statsmodels.formula.options.formula_engine", engine)
    data = generate_data()
    fit, band = (
        smf.wls(CUBIC, data, weights=data.w).fit(),
        build_classical_band(CUBIC, data, weights="w"),
    )
    basis = lambda x: np.vander(x, 4, increasing=True)  # noqa: E731
    assert_bands_equal(band, build_classical_band(fit))
    assert_bands_equal(
        band, build_classical_band(sm.WLS(data.y, np.vander(data.x, 4), data.w).fit())
    )
    assert_bands_equal(band, build_classical_band(smf.glm(CUBIC, data, var_weights=data.w).fit()))
    assert_bands_equal(
        band, build_classical_band("y ~ bs(x, df=3)", data, weights=data.w.to_numpy())
    )
    assert_bands_equal(
        band, tl.band_from_estimate(basis, fit.params, fit.cov_params(), (0, 10), fit.df_resid)
    )
    formula = "y ~ bs(x, df=5) * C(g) + z"
    fit = smf.ols(formula, data).fit()
    assert_bands_equal(
        build_classical_band(fit, over="x"), build_classical_band(formula, data, over="x")
    )
    frame = build_classical_band(fit, at={"z": 2}).to_frame()
    expected = fit.get_prediction(frame.assign(z=2))
    assert_allclose(frame[["estimate", "se"]].T, [expected.predicted_mean, expected.se_mean])


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
@pytest.mark.parametrize("degree", [1, 3])
def test_coverage_is_exact_from_ten_points(degree, alternative):
    data, grid = generate_data(10), np.linspace(0, 10, 200)
    band = build_classical_band(f"y ~ poly(x, {degree})", data, alternative=alternative)
    coverage = simulate_coverage(band, np.vander(data.x, degree + 1), np.vander(grid, degree + 1))
    assert coverage == pytest.approx(0.95, abs=0.004)


def test_weights_hold_the_coverage_when_the_noise_falls_tenfold():
    data, grid = generate_data(30), np.linspace(0, 10, 200)
    sd = 10 ** (-data.x.to_numpy() / 10)
    band = build_classical_band(CUBIC, data, weights=sd**-2)
    assert simulate_coverage(band, np.vander(data.x, 4), np.vander(grid, 4), sd) == pytest.approx(
        0.95, abs=0.004
    )


def test_a_line_lies_between_pointwise_and_scheffe():
    data = generate_data(20)
    spans = [(5, 5 + 1e-9), (0, 10), (-1e12, 1e12)]
    c = [build_classical_band("y ~ x", data, over={"x": span}).critical_value for span in spans]
    assert c[0] == pytest.approx(stats.t(18).isf(0.025), abs=1e-3)
    assert c[2] == pytest.approx(np.sqrt(2 * stats.f(2, 18).isf(0.05)), abs=3e-3)
    assert c[0] < c[1] < c[2] - 0.01


@pytest.mark.parametrize(("start", "step"), [(1990, 1), (190 * 10**12, 2 * 10**12)])
def test_large_x_gives_the_band_of_centred_x(start, step):
    centred = generate_data(31).assign(x=np.arange(-15, 16))
    data = centred.assign(x=start + step * np.arange(31))  # integers, whose cubes overflow
    band = tl.confidence_band(CUBIC, centred)
    assert_bands_equal(band, tl.confidence_band(CUBIC, data), 1e-3)
    assert_bands_equal(
        band, tl.confidence_band(smf.ols(CUBIC, data.astype({"x": float})).fit()), 1e-3
    )


@settings(max_examples=12)
@given(st.floats(-100, 100), st.floats(0.1, 1e6), st.floats(1e-6, 1e6))
def test_units_do_not_matter(shift, stretch, gain):
    data = generate_data(20)
    moved = data.assign(x=stretch * (data.x + shift), y=gain * data.y)
    one, other = (tl.confidence_band(CUBIC, d, method="tube").to_frame() for d in (data, moved))
    assert_allclose(other[LIMITS] / gain, one[LIMITS], atol=1e-6)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates(zone):
    data = generate_data().assign(x=np.arange(60.0))
    dated = data.assign(x=pd.date_range("2021-01-01", periods=60, tz=zone))
    band = tl.confidence_band(CUBIC, dated)
    assert_bands_equal(band, tl.confidence_band(CUBIC, data))
    assert band.to_frame().x.iloc[-1] == dated.x.iloc[-1]
    assert "from 2021-01-01" in str(band)
    for days in [dated.x, dated.x.dt.date, pd.period_range("2021-01-01", periods=60)]:
        assert_bands_equal(
            tl.confidence_band(SPLINE, data.assign(x=days)), tl.confidence_band(SPLINE, data), 1e-3
        )
    options = [
        {"over": {"x": ("2021-01-11", "2021-01-31")}, "difference": {"x": "2021-01-21"}},
        {"over": {"x": (10, 30)}, "difference": {"x": 20}},
    ]
    assert_bands_equal(
        *(tl.confidence_band(CUBIC, d, **o) for d, o in zip([dated, data], options, strict=True)),
        1e-2,
    )


@pytest.mark.parametrize(("start", "unit"), [("1066", "s"), ("1600", "us"), ("1700", "ns")])
def test_dates_over_centuries(start, unit):
    days = 2500 * np.arange(60)
    dates = (np.datetime64(f"{start}-01-01") + days).astype(f"M8[{unit}]")
    band = tl.confidence_band(CUBIC, generate_data().assign(x=dates))
    assert_bands_equal(band, tl.confidence_band(CUBIC, generate_data().assign(x=days)))
    assert band.to_frame().x.iloc[[0, -1]].tolist() == pd.Index(dates[[0, -1]]).tolist()
    assert f"from {start}-01-01" in str(band)
    assert band.check(0).plot().get_xlabel() == "x"


def test_missing_rows_are_counted_and_series_are_matched_by_label():
    data = generate_data()
    holed = data.assign(
        y=data.y.mask(data.index == 3), x=data.x.astype("Float64").mask(data.index == 7)
    )
    columns = {"x": holed.x[::-1], "y": holed.y.sample(frac=1, random_state=0)}
    band = tl.confidence_band(SPLINE, columns, weights=data.w[::-1].mask(data.index == 50))
    assert_bands_equal(band, tl.confidence_band(SPLINE, data.drop([3, 7, 9]), weights="w"))
    assert "57 rows, after dropping 3" in str(band)
    band = tl.confidence_band(smf.ols(CUBIC, holed.astype({"x": float}).set_index("g")).fit())
    assert_bands_equal(band, tl.confidence_band(CUBIC, data.drop([3, 7])))
    assert "58 rows, after dropping 2" in str(band)


def test_shuffled_rows_and_points():
    data = generate_data()
    shuffled = data.sample(frac=1, random_state=0)
    band = tl.confidence_band(SPLINE, shuffled)
    assert_bands_equal(band, tl.confidence_band(SPLINE, data))
    pd.testing.assert_frame_equal(band.to_frame(shuffled), band.to_frame(data).loc[shuffled.index])


def test_groups_jointly_and_separately():
    data = generate_data(30)
    data["g"] = pd.Categorical(data.g, ["c", "unused", "a", "b"])
    joint, each = (build_classical_band("y ~ x * g", data, joint=joint) for joint in (True, False))
    assert joint.domain.groups == ("c", "a", "b")
    assert "jointly over all" in str(joint) and "not jointly" in str(each)
    assert_bands_equal(joint, build_classical_band(smf.ols("y ~ x * g", data).fit()), 0.003)
    alone = build_classical_band("y ~ x * g", data, at={"g": "a"})
    assert each.critical_value["a"] == pytest.approx(alone.critical_value)

    def design(frame):
        return np.column_stack([(frame.g == g) * frame.x**k for g in "abc" for k in (0, 1)])

    coverage = simulate_coverage(
        joint, design(data), design(joint.to_frame(np.linspace(0, 10, 60)))
    )
    assert coverage == pytest.approx(0.95, abs=0.004)
    assert (np.array(joint.domain.groups)[joint.data.group] == data.g).all()


def test_the_part_of_each_predictor():
    data = generate_data().assign(treated=np.arange(60) % 2, dose=np.arange(60) % 3)
    band = tl.confidence_band("y ~ x + treated + C(dose) + z", data, over="x")
    assert band.domain.group_name == "treated, dose" and len(band.domain.groups) == 6
    assert f"z = {data.z.mean():.6g} (its mean)" in str(band)
    assert band.data is None
    band = tl.confidence_band("y ~ x * z", data, at={"z": [1, -1]})
    assert band.domain.groups == (1, -1)
    renamed = data.rename(columns={"x": "time (s)", "y": "a.b", "z": "df"})
    assert_bands_equal(
        tl.confidence_band("a.b ~ bs(`time (s)`, df=6)", renamed), tl.confidence_band(SPLINE, data)
    )
    assert_bands_equal(
        tl.confidence_band("y ~ .", data[["x", "y"]]), tl.confidence_band("y ~ x", data)
    )


def test_redundant_columns_change_nothing():
    data = generate_data()
    assert_bands_equal(*(tl.confidence_band(f"y ~ {one} + cr(x, df=5)", data) for one in (0, 1)))


def test_derivatives_of_a_parabola_in_the_year():
    year = np.arange(1860, 2001)
    data = pd.DataFrame({"x": year, "y": (year - 1930) ** 2})
    for formula in ["y ~ x + I(x**2)", CUBIC, "y ~ bs(x, df=8)"]:
        slope, bend = (build_classical_band(formula, data, derivative=k).to_frame() for k in (1, 2))
        assert_allclose(slope.estimate, 2 * (slope.x - 1930), atol=1e-6)
        assert_allclose(bend.estimate, 2, atol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_of_a_spline_match_scipy(order):
    data, spline = generate_data(), BSpline(np.r_[[0] * 4, 3, 5, 8, [10] * 4], np.eye(7), 3)
    fit = sm.OLS(data.y, spline(data.x)).fit()
    expected = tl.band_from_estimate(
        spline.derivative(order), fit.params, fit.cov_params(), (0, 10), 53
    )
    assert_bands_equal(
        build_classical_band("y ~ bs(x, knots=[3, 5, 8])", data, derivative=order), expected, 5e-3
    )


def test_derivatives_of_a_logarithm_and_a_hinge():
    data = generate_data().assign(x=np.geomspace(0.001, 1000, 60))
    fit = smf.ols("y ~ np.log(x)", data).fit()
    frame = build_classical_band(fit, derivative=1).to_frame(data.x)
    assert_allclose(frame.estimate, fit.params.iloc[1] / data.x, rtol=1e-7)
    fit = smf.ols("y ~ x + np.maximum(x - 4.3, 0)", generate_data()).fit()
    band = build_classical_band(fit, derivative=1, breaks=[4.3])
    assert_allclose(band.to_frame([1, 9]).estimate, fit.params.iloc[1:].cumsum())
    assert band.critical_value < stats.t(57).isf(0.05 / 4) + 1e-3  # two slopes: Bonferroni's bound
    with pytest.raises(ValueError, match=r"no derivative near x = 4\.3.*breaks="):
        build_classical_band(fit, derivative=1)


def test_difference_from_a_reference_point():
    data, grid = generate_data(30), np.linspace(0, 10, 200)
    band = build_classical_band(CUBIC, data, difference={"x": 4})
    assert (band.to_frame([4])[LIMITS] == 0).all(axis=None)
    rows = np.vander(grid, 4) - np.vander([4], 4)
    assert simulate_coverage(band, np.vander(data.x, 4), rows) == pytest.approx(0.95, abs=0.004)
    line = build_classical_band("y ~ x", data, difference={"x": 4})
    assert line.critical_value == pytest.approx(stats.t(28).isf(0.025), abs=1e-3)
    assert line.pvalue == pytest.approx(smf.ols("y ~ x", data).fit().pvalues.x, rel=0.01)


def test_difference_between_groups():
    data = generate_data()
    fit = smf.ols("y ~ x * g", data).fit()
    band = build_classical_band(fit, difference={"g": ("b", "a")})
    test = fit.t_test([0, 1, 0, 0, 7, 0])
    assert_allclose(
        band.to_frame([7]).loc[0, ["estimate", "se"]], [test.effect.item(), test.sd.item()]
    )
    both = build_classical_band(fit, difference={"g": "a"})
    assert both.domain.groups == ("b", "c") and both.critical_value > band.critical_value
    assert "difference from g = a" in str(both)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("method", ["exact", "tube"])
def test_the_band_touches_zero_at_the_level_of_its_pvalue(method, alternative):
    data = generate_data().assign(y=lambda d: (d.z - 0.2) * (-1 if alternative == "greater" else 1))
    options = {"method": method, "alternative": alternative}
    p = tl.confidence_band(CUBIC, data, **options).pvalue
    frame = tl.confidence_band(CUBIC, data, level=1 - p, **options).to_frame()
    assert min(frame.upper.min(), -frame.lower.max()) == pytest.approx(0, abs=1e-4)


def test_two_predictors():
    data = generate_data(40)
    band = build_classical_band("y ~ x * z", data)
    design = lambda d: np.c_[np.ones(len(d)), d.x, d.z, d.x * d.z]  # noqa: E731
    coverage = simulate_coverage(band, design(data), design(band.to_frame()), draws=10_000)
    assert coverage == pytest.approx(0.95, abs=0.007)
    fit = smf.ols("y ~ x * z", data).fit()
    assert_allclose(band.to_frame(data).estimate, fit.fittedvalues)
    assert build_classical_band(fit).critical_value == pytest.approx(band.critical_value)
    assert band.plot().get_ylabel() == "z"


def test_a_surface_less_its_value_at_one_point():
    data = generate_data(40)
    band = build_classical_band("y ~ x * z + I(x**2)", data, difference={"x": 4, "z": 0})
    design = lambda x, z: np.c_[x**0, x, z, x * z, x**2]  # noqa: E731
    grid = band.to_frame()
    rows = design(grid.x, grid.z) - design(4, 0)
    assert simulate_coverage(band, design(data.x, data.z), rows, draws=10_000) == pytest.approx(
        0.95, abs=0.007
    )


def test_a_plane_less_its_value_at_one_point_is_the_f_test():
    band = build_classical_band("y ~ x + z", generate_data(40), difference={"x": 4, "z": 0})
    assert band.critical_value == pytest.approx(np.sqrt(2 * stats.f(2, 37).isf(0.05)), abs=0.01)


def test_the_band_keeps_the_names_that_its_formula_used():
    k = 1.0
    band = tl.confidence_band("y ~ np.sin(k * x)", generate_data())
    before, k = band.to_frame(), 2 * k
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(band)).to_frame(), before)
    assert_allclose(
        before.estimate, smf.ols("y ~ np.sin(x)", generate_data()).fit().predict(before)
    )


def test_summary_and_legend_say_what_is_covered():
    band = build_classical_band(SPLINE, generate_data())
    legend = band.plot().get_legend().get_title().get_text().replace("\n", " ")
    assert all("the mean of y, everywhere at once" in text for text in (str(band), legend))
    assert "exact, if" in str(band)
    assert "large samples" in str(build_classical_band(SPLINE, generate_data(), cov_type="robust"))
    with pytest.raises(ValueError, match="range, 0 to 10"):
        band.to_frame([12])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ bs(four, df=10)", {}, "only 4 distinct four"),
        ("y ~ cr(x, df=80)", {}, "60 observations|Use fewer terms"),
        ("y ~ I(x - x.mean())", {}, r"center\(x\)"),
        ("y ~ I(x / x.max())", {}, r"center\(x\)"),
        ("y ~ stamp + I(stamp**2) + I(stamp**3)", {}, "within rounding"),
        ("y ~ np.log(x)", {}, r"np.log\(x\) is not finite"),
        ("y ~ np.log(w)", {"over": {"w": (0, 2)}}, "not finite at w = 0"),
        ("y ~ nothing", {}, "columns of the data"),
        ("~ x", {}, "must read like"),
        ("y ~ x | g", {}, "several parts"),
        ("y ~ x + offset(w)", {}, "offset="),
        ("g ~ x", {}, r"I\(g == 'b'\)"),
        ("y + z ~ x", {}, "2 responses"),
        ("y ~ g", {"over": "g"}, "numeric predictors"),
        ("y ~ x", {"errors": "robust"}, "errors='robust' is not known"),
        ("y ~ x", {"ratio": True, "difference": {"x": 0}}, "log or logit link"),
        ("y ~ x + z", {"term": "x", "over": "z"}, "only give its range"),
        ("y ~ x + x**2", {}, r"I\(x\*\*2\)"),
        ("y ~ np.log(w) + x ^ 3", {}, r"I\(x\*\*3\)"),
        ("y ~ x + z", {"at": {"z": "mean"}}, "z is numeric"),
        ("y ~ x", {"weights": "g"}, "weights holds 'b'"),
        ("y ~ x + z + w", {}, "Choose with over="),
        ("y ~ x + text", {}, "60 groups"),
        ("y ~ x + g", {"at": {"g": "d"}}, "g='d' is not known"),
        ("y ~ x", {"at": {"q": 1}}, "at='q' is not known"),
        ("y ~ x", {"over": {"x": 3}}, r"\(low, high\)"),
        ("y ~ x", {"over": {"x": ("low", 1)}}, "x needs numbers.*'low'"),
        ("y ~ x", {"over": {"x": (3, 1)}}, "increase"),
        (SPLINE, {"over": {"x": (0, 12)}}, "inside the range"),
        ("y ~ x", {"derivative": 2}, "no variance"),
        ("y ~ x + z", {"derivative": 1}, "needs one predictor"),
        ("y ~ x", {"weights": "z"}, "negative"),
        ("y ~ x", {"weights": [1, 2]}, "has 2 rows"),
        ("y ~ x", {"weights": pd.Series(1.0, range(1, 61))}, "labels of weights"),
        ("y ~ x", {"exposure": "w"}, "log link"),
        ("y ~ x", {"cov_type": "cluster"}, "go together"),
        ("y ~ x", {"cov_type": "HAC"}, "not known"),
        ("y ~ x", {"scale": -1}, "positive variance"),
        ("y ~ x", {"level": 95}, "0.95"),
        ("y ~ x", {"method": "bootstrap"}, "not known"),
    ],
)
def test_invalid_input_raises_value_error(formula, options, message):
    data = generate_data().assign(four=np.arange(60) % 4 + 1, stamp=1.7e9 + np.arange(60))
    with pytest.raises(ValueError, match=message):
        tl.confidence_band(formula, data.assign(text=data.x.astype(str)), **options)


def test_numbers_stored_as_text_are_refused_before_the_design_is_built():
    data = generate_data(100_000)
    with pytest.raises(ValueError, match="levels of x is 100,000"):
        tl.confidence_band("y ~ x", data.astype({"x": str}))


def test_fits_that_cannot_be_banded_are_refused():
    data = generate_data()
    model, wide = smf.ols("y ~ x", data), generate_data().assign(x=10**7 * np.arange(60))
    refusals = [
        (model, {}, r"\.fit\(\) returns"),
        (sm.tsa.AutoReg(data.y, 1).fit(), {}, "AutoReg.*band_from_estimate"),
        (smf.rlm("y ~ x", data).fit(), {"cov_type": "HC2"}, "its own cov_type"),
        (model.fit_regularized(alpha=0.1), {}, "penalised"),
        (smf.glm("y ~ x", data).fit_constrained("x = 0"), {}, "constrained"),
        (model.fit(), {"weights": "w"}, "its own weights"),
        (smf.ols(CUBIC, wide).fit(), {}, "overflowed"),
        (sm.OLS(data.y, np.c_[data.x, np.sin(data.x)]).fit(), {}, "fit by formula"),
        (sm.OLS(data.y, np.c_[data.x, np.sin(data.x)]).fit(), {"over": "x1"}, "fit by formula"),
    ]
    for fit, options, message in refusals:
        with pytest.raises((TypeError, ValueError), match=message):
            tl.confidence_band(fit, **options)


def test_an_array_fit_with_other_columns_held():
    data = generate_data()
    fit = sm.OLS(data.y, sm.add_constant(data[["x", "z"]].assign(square=data.x**2))).fit()
    band = tl.confidence_band("y ~ x + I(x**2) + z", data, at={"z": 1})
    assert_bands_equal(tl.confidence_band(fit, at={"z": 1}), band)


def test_nullable_columns_give_the_same_band():
    data = generate_data().assign(high=lambda d: d.z > 0)
    plain, nullable = (
        tl.confidence_band("y ~ x * g + high", d, weights="w").to_frame().iloc[:, -4:]
        for d in (data, data.convert_dtypes())
    )
    np.testing.assert_allclose(nullable, plain)


def test_a_number_serves_as_a_break_or_an_offset():
    data, formula = generate_data(), "y ~ x + np.maximum(x - 5, 0)"
    one, other = (tl.confidence_band(formula, data, derivative=1, breaks=b) for b in (5, [5]))
    assert one.critical_value == other.critical_value
    plain, shifted = (tl.confidence_band(formula, data, offset=c).to_frame() for c in (None, 2))
    np.testing.assert_allclose(shifted.lower, plain.lower - 2)


def test_the_formula_comes_first():
    with pytest.raises(TypeError, match="formula comes first"):
        tl.confidence_band(generate_data(), "y ~ x")


@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.parametrize(("formula", "groups"), [("y ~ x * g", ("a", "b")), ("y ~ x + z * g", ())])
def test_a_term_keeps_its_groups_only_if_they_interact_in_any_units(unit, formula, groups):
    x, y, z = np.random.default_rng(0).uniform(size=(3, 60))
    data = pd.DataFrame({"x": unit * x, "y": y, "z": z, "g": np.tile(["a", "b"], 30)})
    band = tl.confidence_band(formula, data, term="x", method="tube", errors="iid")
    assert band.domain.groups == groups
