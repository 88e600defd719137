"""One linear model at every point of a sample of curves: coefficient bands and tests of terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.result import Result
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_level
from tubelib.bands.band import Band
from tubelib.bands.comparison import CurveTable
from tubelib.bands.functional.anova import FormulaTerm, Hypothesis, analyze_hypothesis, list_terms
from tubelib.bands.functional.covariates import Covariates, attach_covariates
from tubelib.bands.functional.diagnostics import SampleNote, diagnose_curves, measure_sample
from tubelib.bands.functional.preprocessing import CurvePreprocessor, CurveSample, convert_curves
from tubelib.bands.functional.tabulated import FIELD_METHODS, FieldMethod, build_field_band
from tubelib.bands.functional.term_test import TermTest
from tubelib.inputs.curve_frames import Labels
from tubelib.inputs.curves import Curves, Missing
lazy from tubelib.inputs.formula import Context, capture_context


@dataclass(frozen=True, repr=False, eq=False)
class CurveRegression(Result):
    """A linear model for a sample of curves, as returned by `regress_curves`.

    Attributes
    ----------
    formula : str
        The terms of the model.
    coefficient_names : list of str
        The columns of the design, each of which has a `band`.
    curves : Curves
        The curves that were used.
    level : float
        The confidence level of the bands; the tests have the significance level 1 - `level`.

    Examples
    --------
    >>> import tubelib as tl
    >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
    >>> tl.regress_curves(knees, "group", {"group": list("abc") * 13}).coefficient_names
    ['Intercept', 'group[T.b]', 'group[T.c]']
    """

    formula: str
    coefficient_names: list[str]
    curves: Curves
    level: float
    method: FieldMethod
    design: Array
    terms: Sequence[FormulaTerm]
    preprocessor: CurvePreprocessor
    notes: Sequence[SampleNote | str]

    def band(self, coefficient: str) -> Band:
        """Compute the simultaneous confidence band of a coefficient curve.

        Parameters
        ----------
        coefficient : str
            One of `coefficient_names`, or a term that has one coefficient.

        Returns
        -------
        Band
            The band. Its ``estimate / se`` is the t statistic, and its `pvalue` tests zero.

        Examples
        --------
        >>> import tubelib as tl
        >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
        >>> fit = tl.regress_curves(knees, "peak", knees.max(axis=1).rename("peak"))
        >>> fit.band("peak").pvalue < 0.001
        True
        """
        if coefficient in self.coefficient_names:
            columns = [self.coefficient_names.index(coefficient)]
        else:
            columns = self._find_term(coefficient).columns
        if len(columns) > 1:
            names = [self.coefficient_names[column] for column in columns]
            raise ValueError(f"{coefficient} has the coefficients {names}; name one, or use test.")
        term = next(term for term in self.terms if columns[0] in term.columns)
        others = [column for column in range(self.design.shape[1]) if column not in columns]
        band, _, _ = self._build_band(Hypothesis(term, columns, others))
        name = self.coefficient_names[columns[0]]
        return replace(
            band,
            covers=f"the coefficient of {name}",
            response=f"coefficient of {name} in {band.response}",
            contrast=None if name == "Intercept" else "difference",
            details=(measure_sample(self.curves), self.preprocessor),
            notes=tuple(self.notes),
            prepare=self.preprocessor.disable_unwrapping(),
        )

    def test(self, term: str) -> TermTest:
        """Test that a term has no effect anywhere, given the terms that do not contain it.

        Parameters
        ----------
        term : str
            A term of the formula with any number of levels, such as "group" or "group:speed".

        Returns
        -------
        TermTest
            The p-value, the F statistic at each point and the significant intervals.

        Examples
        --------
        >>> import tubelib as tl
        >>> knees = tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee")
        >>> fit = tl.regress_curves(knees, "group", {"group": list("abc") * 13})
        >>> fit.test("group").intervals
        []
        """
        tested = self._find_term(term)
        band, df, stratum = self._build_band(Hypothesis(tested, tested.columns, tested.others))
        scan = self.preprocessor.scan
        check = band.compare(CurveTable([scan], np.zeros((1, band.domain.n_groups, len(scan)))))
        return TermTest(tested.name, df, stratum, replace(check, deviations=abs(check.deviations)))

    def _find_term(self, name: str) -> FormulaTerm:
        factors = {factor.strip() for factor in name.split(":")}
        matches = [term for term in self.terms if name == term.name or factors == term.factors]
        matches = matches or [term for term in self.terms if factors == term.variables]
        if len(matches) != 1:
            raise ValueError(f"{name!r} is not one of the terms {[t.name for t in self.terms]}.")
        return matches[0]

    def _build_band(self, hypothesis: Hypothesis) -> tuple[Band, tuple[int, float], str]:
        subjects = self.curves.subject_codes
        preprocessor = self.preprocessor
        analyses = [
            analyze_hypothesis(hypothesis, values, self.design, subjects, preprocessor.select([i]))
            for i, values in enumerate(preprocessor.transform(self.curves))
        ]
        estimates = [
            (each.estimate, each.se, each.adjusted_field if self.method == "auto" else each.field)
            for each in analyses
        ]
        band = build_field_band(estimates, preprocessor, self.level, self.method, covers="")
        worst = min(analyses, key=lambda analysis: analysis.field.df)
        stratum = "within subjects" if worst.is_within else "between subjects"
        return band, (int(worst.field.rank), worst.field.df), stratum

    def _summarize(self) -> tuple[str, dict[str, str]]:
        rows = measure_sample(self.curves).format_rows() | self.preprocessor.format_rows()
        rows["coefficients"] = ", ".join(self.coefficient_names)
        for name in [term.name for term in self.terms if term.variables]:
            try:
                rows[f"test of {name}"] = f"p = {self.test(name).root_check.format_pvalue()}"
            except ValueError as error:  # such as a term that repeats the others
                rows[f"test of {name}"] = str(error)
        rows |= {f"note {number}": str(note) for number, note in enumerate(self.notes, 1)}
        return f"Regression of curves on {self.formula}", rows


def regress_curves(
    curves: CurveSample,
    formula: str,
    covariates: Covariates | None = None,
    *,
    grid: ArrayLike | None = None,
    subject: Labels | None = None,
    periodic: bool | float = False,
    harmonics: int | None = None,
    center: bool = False,
    level: float = 0.95,
    method: FieldMethod = "auto",
    missing: Missing = "raise",
    wrap: float | None = None,
    context: Context | None = None,
) -> CurveRegression:
    """Fit one linear model at every point of a sample of curves.

    This covers t tests, regression, ANOVA and ANCOVA, with or without repeated measures. The
    critical values come from the tube formula for t and F fields (Worsley 1994). A subject's
    strides are never counted as independent subjects.

    Parameters
    ----------
    curves : Curves, array_like, DataFrame or list of array_like
        The sample, in any form that `prediction_band` takes.
    formula : str
        The terms, such as ``"group + speed"``. For repeated measures add ``+ subject``.
    covariates : DataFrame or dict, default=None
        The variables, with a row for each subject or for each curve, matched by its index or by a
        column "subject" or "curve". Rows without labels are matched by position.
    grid : array_like, default=None
        The point of each column; by default, percent of the cycle.
    subject : iterable or str, default=None
        The subject of each curve; by default the column "subject" of `covariates`.
    periodic : bool or float, default=False
        Whether the curves are cycles, or the length of the cycle; see `prediction_band`.
    harmonics : int, default=None
        Replace each curve by its Fourier fit with this many harmonics.
    center : bool, default=False
        Whether to subtract each curve's mean.
    level : float, default=0.95
        The confidence level of the bands; the tests have the significance level 1 - `level`.
    method : {"auto", "t-field"}, default="auto"
        "t-field" assumes Gaussian curves with one variance. "auto" keeps its statistics, and
        adjusts the critical value for unequal variances, non-sphericity and skewness.
    missing : {"raise", "drop", "fill"}, default="raise"
        The treatment of missing values and missing covariates; see `Curves.complete`.
    wrap : float or False, default=None
        One full turn, such as 360, for angles that wrap; see `prediction_band`.
    context : mapping, default=None
        The functions and constants that `formula` may use; by default the caller's.

    Returns
    -------
    CurveRegression
        The fit, with a `band` for each coefficient and a `test` for each term.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> speed = np.linspace(0.8, 1.6, 20)
    >>> noise = np.random.default_rng(0).normal(0, 0.1, (20, 11))
    >>> curves = np.outer(speed, np.arange(11) > 5) + noise
    >>> test = tl.regress_curves(curves, "speed", {"speed": speed}).test("speed")
    >>> test.pvalue < 0.001, len(test.intervals)
    (True, 1)
    """
    check_level(level)
    check_choice("method", method, FIELD_METHODS)
    context = capture_context(context)
    sample = convert_curves(curves, grid, subject)
    sample, formula, model = attach_covariates(sample, covariates, formula, context, missing)
    terms, columns = list_terms(model)
    return CurveRegression(
        formula,
        [model.design.column_names[column] for column in columns],
        sample,
        level,
        method,
        model.matrix[:, columns],
        terms,
        CurvePreprocessor.fit(sample, periodic, harmonics, center, wrap),
        (*sample.notes, *diagnose_curves(sample)),
    )
