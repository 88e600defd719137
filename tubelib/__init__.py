"""Simultaneous inference by the volume of tubes.

Every band and test here is a shape on a sphere, the `Maximum` of a Gaussian process over it, and
a result object. Each public name is imported on first use.
"""

lazy from tubelib.bands.adapters.base import ModelEstimate
lazy from tubelib.bands.band import Band
lazy from tubelib.bands.custom import band_from_estimate
lazy from tubelib.bands.functional.mean import mean_band
lazy from tubelib.bands.functional.normative_band import load_band
lazy from tubelib.bands.functional.prediction import prediction_band
lazy from tubelib.bands.functional.prediction_model import prediction_band_from_model
lazy from tubelib.bands.functional.regression import regress_curves
lazy from tubelib.bands.multiple_comparisons import simultaneous_intervals
lazy from tubelib.bands.nonlinear_curve import band_from_function
lazy from tubelib.bands.regression.confidence import confidence_band
lazy from tubelib.bands.regression.fit import Prior
lazy from tubelib.bands.regression.registry import register_adapter
lazy from tubelib.bands.smoothing.smooth import smooth_band
lazy from tubelib.bands.survival import survival_band
lazy from tubelib.contingency.loglinear import loglinear
lazy from tubelib.contingency.raking import rake
lazy from tubelib.contingency.selection import discrete_pursuit, stepwise_loglinear
lazy from tubelib.datasets import load_dataset
lazy from tubelib.geometry.curves import Curve
lazy from tubelib.inputs.curves import Curves
lazy from tubelib.io.curves import read_curves
lazy from tubelib.io.report import write_report
lazy from tubelib.io.tables import read_table
lazy from tubelib.io.writing import write_table
lazy from tubelib.maxima.maximum import Maximum
lazy from tubelib.maxima.tubes import SphereCurve, SphereSurface
lazy from tubelib.nonlinear import terms
lazy from tubelib.nonlinear.hotelling import nonlinear_test
lazy from tubelib.pursuit.exploratory.andrews import andrews_curve, andrews_functions
lazy from tubelib.pursuit.exploratory.andrews_plot import andrews_plot
lazy from tubelib.pursuit.exploratory.density import ProjectionPursuitDensity
lazy from tubelib.pursuit.exploratory.projection import find_projection
lazy from tubelib.pursuit.exploratory.tours import grand_tour, most_distant_projection, share_seen
lazy from tubelib.pursuit.hermite import hermite_tail
lazy from tubelib.pursuit.regression.bootstrap import bootstrap_directions
lazy from tubelib.pursuit.regression.estimators import (
    ProjectionPursuitClassifier,
    ProjectionPursuitCox,
    ProjectionPursuitRegressor,
)
lazy from tubelib.pursuit.regression.significance import pursuit_test

__all__ = [
    "Band",
    "Curve",
    "Curves",
    "Maximum",
    "ModelEstimate",
    "Prior",
    "ProjectionPursuitClassifier",
    "ProjectionPursuitCox",
    "ProjectionPursuitDensity",
    "ProjectionPursuitRegressor",
    "SphereCurve",
    "SphereSurface",
    "andrews_curve",
    "andrews_functions",
    "andrews_plot",
    "band_from_estimate",
    "band_from_function",
    "bootstrap_directions",
    "confidence_band",
    "discrete_pursuit",
    "find_projection",
    "grand_tour",
    "hermite_tail",
    "load_band",
    "load_dataset",
    "loglinear",
    "mean_band",
    "most_distant_projection",
    "nonlinear_test",
    "prediction_band",
    "prediction_band_from_model",
    "pursuit_test",
    "rake",
    "read_curves",
    "read_table",
    "register_adapter",
    "regress_curves",
    "share_seen",
    "simultaneous_intervals",
    "smooth_band",
    "stepwise_loglinear",
    "survival_band",
    "terms",
    "write_report",
    "write_table",
]
