"""Prediction bands from a sample of curves: is a new curve unusual, and where?"""

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.typing import Seed
from tubelib._utils.validation import check_choice, check_level
from tubelib.bands.band import Observed
from tubelib.bands.functional.covariates import Covariates, attach_covariates, build_covariate_model
from tubelib.bands.functional.diagnostics import diagnose_curves, measure_sample
from tubelib.bands.functional.norm import GUARANTEES, Norm, PredictionMethod
from tubelib.bands.functional.norm_fitter import NormFitter
from tubelib.bands.functional.normative_band import PredictionBand, build_prediction_band
from tubelib.bands.functional.preprocessing import CurvePreprocessor, CurveSample, convert_curves
from tubelib.inputs.curve_frames import Labels
from tubelib.inputs.curves import Missing
lazy from tubelib.inputs.formula import Context, capture_context


def prediction_band(
    curves: CurveSample,
    grid: ArrayLike | None = None,
    *,
    subject: Labels | None = None,
    covariates: Covariates | None = None,
    formula: str | None = None,
    periodic: bool | float = False,
    harmonics: int | None = None,
    center: bool = False,
    level: float = 0.95,
    method: PredictionMethod = "auto",
    missing: Missing = "raise",
    wrap: float | None = None,
    n_resamples: int = 1000,
    rng: Seed = 0,
    context: Context | None = None,
) -> PredictionBand:
    """Compute a normative band, mean +- c standard deviations, for a new subject's whole curve.

    The subjects must be independent and come from the same population as the new one. The band is
    equation (3.2) of Johansen and Johnstone (1990).

    Parameters
    ----------
    curves : Curves, array_like, DataFrame or list of array_like
        `Curves`, as from `read_curves`; an array or frame of shape (curves, points) or (curves,
        points, joints); or strides of unequal lengths. One error rate covers all joints and sides.
    grid : array_like, default=None
        The point of each column; by default, percent of the cycle.
    subject : iterable or str, default=None
        The subject of each curve, or the column or index level that holds it. The band is then for
        one stride of a new subject. A frame's repeated row labels are subjects already.
    covariates : DataFrame or dict, default=None
        A row for each subject or for each curve, matched by its index or by a column "subject" or
        "curve". The mean curve is then a regression on them.
    formula : str, default=None
        The terms of that regression, such as ``"speed + age"``; by default all covariates.
    periodic : bool or float, default=False
        Whether the curves are cycles, or the length of the cycle. With True, the last point is the
        first one again if the grid runs from 0 to 1, 2 pi, 24, 100 or 360 (without a grid: if
        there are 51, 101, ... points), or if the curves repeat there. Otherwise the cycle ends one
        step later.
    harmonics : int, default=None
        Replace each curve by its Fourier fit with this many harmonics. It implies `periodic`.
    center : bool, default=False
        Whether to subtract each curve's mean. The band then cannot detect a constant offset.
    level : float, default=0.95
        The probability that a new subject's whole curve lies inside the band.
    method : {"auto", "t-field", "leave-one-out", "tube", "bootstrap"}, default="auto"
        "t-field" is the tube formula for Gaussian curves with an estimated mean and variance.
        "leave-one-out" ranks each subject against the others; at 95% it needs 19. "auto" is the
        wider of the two or, with fewer subjects, the t-field widened for the sample's skewness.
        "tube" is Johansen and Johnstone's (3.4), and "bootstrap" is that of Olshen et al. (1989).
    missing : {"raise", "drop", "fill"}, default="raise"
        The treatment of missing values; see `Curves.complete`.
    wrap : float or False, default=None
        One full turn, such as 360, for angles that jump from 179 to -179. By default signals in
        degrees or radians are unwrapped, and such jumps are refused in a signal without a unit.
        False says that the values are not angles.
    n_resamples : int, default=1000
        The number of bootstrap resamples.
    rng : int or Generator, default=0
        The seed of the bootstrap.
    context : mapping, default=None
        The functions and constants that `formula` may use; by default the caller's.

    Returns
    -------
    PredictionBand
        The band. Its `check` judges a patient, and `save` writes it to a file.

    Examples
    --------
    >>> import tubelib as tl
    >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
    >>> band = tl.prediction_band(knees)
    >>> band.check(knees.loc["boy1"]).inside, band.check(knees.loc["boy1"] + 20).inside
    (True, False)
    """
    check_level(level)
    check_choice("method", method, GUARANTEES)
    sample = convert_curves(curves, grid, subject)
    design = None
    covariate_model = None
    if covariates is None and formula is not None:
        raise ValueError(f"formula={formula!r} needs covariates=, a frame with its variables.")
    if covariates is None:
        sample = sample.complete(missing)
    else:
        context = capture_context(context)
        sample, formula, model = attach_covariates(sample, covariates, formula, context, missing)
        covariate_model = build_covariate_model(formula, model)
        design = model.matrix
    if method == "bootstrap" and (design is not None or not sample.is_recorded.all()):
        raise ValueError("method='bootstrap' takes no covariates or absent signals; use 'auto'.")
    preprocessor = CurvePreprocessor.fit(sample, periodic, harmonics, center, wrap)
    values = preprocessor.transform(sample)
    generator = np.random.default_rng(rng) if method == "bootstrap" else None
    fitter = NormFitter(sample, design, preprocessor, method, n_resamples, generator)
    parts = [fitter.fit_signal(index, rows) for index, rows in enumerate(values)]
    norm = Norm(
        parts,
        sample.subject_codes,
        preprocessor,
        level,
        method,
        measure_sample(sample),
        np.ones(1) if design is None else design.mean(axis=0),
        covariate_model,
        (*sample.notes, *diagnose_curves(sample, fitter.findings)),
        is_one_sided=len({signal.side for signal in sample.signals} - {None}) < 2,
    )
    if design is not None:
        return build_prediction_band(norm)
    data = Observed(preprocessor.scan, values.transpose(1, 0, 2).copy())
    return build_prediction_band(norm, data=data)
