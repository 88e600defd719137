"""The analysis of variance of curves, between subjects or within them."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size
from tubelib.bands.functional.fields import (
    Field,
    VarianceComponent,
    compute_mean_skewness_effect,
    estimate_field,
)
from tubelib.bands.functional.fit import average_rows, fit_curves, sum_squares
from tubelib.bands.functional.preprocessing import CurvePreprocessor, get_recorded_rows
lazy from tubelib.inputs.formula import FormulaModel, find_variables

RANK_TOLERANCE = 1e-9  # of the singular values of columns of unit length
MAX_WITHIN_SIZE = 10**7  # cells x subjects x columns of a term; a few seconds


class FormulaTerm(NamedTuple):
    """A term of a formula."""

    name: str
    factors: set[str]
    variables: set[str]
    columns: list[int]
    others: list[int]  # the columns of the terms that are not this one or an interaction with it
    has_subject_term: bool  # whether the formula has one
    is_categorical: bool


class Hypothesis(NamedTuple):
    """The hypothesis that `columns` of a term add nothing to the columns `others`."""

    term: FormulaTerm
    columns: list[int]
    others: list[int]


class Analysis(NamedTuple):
    """One signal's statistic ``estimate / se``: t for one column, and the root of F for more."""

    estimate: Array
    se: Array
    field: Field  # for Gaussian errors with one variance
    adjusted_field: Field  # for the variances and the skewness of the residuals
    is_within: bool


def list_terms(model: FormulaModel) -> tuple[list[FormulaTerm], list[int]]:
    """Return the terms other than the subject, and the indices of their design columns."""
    terms: list[FormulaTerm] = []
    columns: list[int] = []
    subject_names = {name for name in model.predictors if str(name).casefold() == "subject"}
    for expression, indices in model.design.spec.term_indices.items():
        factors = {factor.expr for factor in expression.factors}
        variables = factors & set(model.predictors)
        variables.update(find_variables(" + ".join(factors - variables), model.predictors))
        if indices and not variables & subject_names:
            term = FormulaTerm(
                str(expression) if variables else "Intercept",
                factors,
                variables,
                columns=list(range(len(columns), len(columns) + len(indices))),
                others=[],
                has_subject_term=bool(subject_names),
                is_categorical=not variables & set(model.axes),
            )
            terms.append(term)
            columns += indices
    for term, other in product(terms, repeat=2):
        if not other.factors >= term.factors:
            term.others.extend(other.columns)
    return terms, columns


def analyze_hypothesis(
    hypothesis: Hypothesis,
    values: Array,
    design: Array,
    subjects: IntArray,
    preprocessor: CurvePreprocessor,
) -> Analysis:
    """Test a hypothesis for one signal. A cell is a subject's mean curve at one design row."""
    term, columns, others = hypothesis
    rows, values = get_recorded_rows(values)
    _, subjects = np.unique(subjects[rows], return_inverse=True)
    keys, cells = np.unique(np.column_stack([subjects, design[rows]]), axis=0, return_inverse=True)
    values = average_rows(values, cells)
    subjects = keys[:, 0].astype(np.intp)
    design = keys[:, 1:]
    is_within = _is_within_subjects(hypothesis, design, subjects)
    if is_within:
        subject_count = int(subjects.max()) + 1
        size = len(subjects) * subject_count * len(term.columns)
        check_max_size("Cells x subjects x levels", size, MAX_WITHIN_SIZE, "Average the strides.")
        indicators = np.eye(subject_count)[subjects]
    else:
        values = average_rows(values, subjects)
        design = average_rows(design, subjects)
        indicators = np.empty((len(values), 0))
    tested = _orthogonalize(design[:, columns], indicators, design[:, others])
    rank = tested.shape[1]
    if not rank:
        raise ValueError(
            f"{term.name} is constant or is determined by the other terms, so its effect cannot "
            "be estimated. Remove one of them, or use test in place of band."
        )
    model_basis = _orthogonalize(np.hstack([indicators, design]))
    fit = fit_curves(preprocessor.response, values, np.arange(len(values)), model_basis)
    residuals = fit.between
    df = fit.df
    if is_within and (term.is_categorical or not term.has_subject_term):
        # The error is the variation of the term's effect among subjects: their interaction.
        effects = _orthogonalize(design[:, term.columns], indicators, design[:, term.others])
        interaction = (indicators[:, :, None] * effects[:, None]).reshape(len(values), -1)
        error_basis = _orthogonalize(interaction, model_basis)
        residuals = error_basis @ (error_basis.T @ residuals)
        df = float(error_basis.shape[1])
    if df < 2:
        raise ValueError(f"The error has {df:g} degrees of freedom; at least 2 are needed.")
    component = VarianceComponent(residuals / np.sqrt(df), df)
    sd, field = estimate_field([component], preprocessor)
    field = replace(field, rank=rank)
    standardized = residuals[:, sd > 0] / sd[sd > 0]
    if is_within:
        adjusted = _adjust_within(field, tested, standardized, subjects)
    else:
        adjusted = _adjust_between(field, tested, standardized, model_basis)
    projections = tested.T @ values
    if rank > 1:
        return Analysis(np.sqrt(sum_squares(projections) / rank), sd, field, adjusted, is_within)
    scale = max(tested[:, 0] @ design[:, columns], key=abs)
    return Analysis(projections[0] / scale, sd / abs(scale), field, adjusted, is_within)


def _is_within_subjects(hypothesis: Hypothesis, design: Array, subjects: IntArray) -> bool:
    """Return whether the columns vary within subjects: at all beside a subject term, or mostly."""
    columns = design[:, hypothesis.columns]
    if np.allclose(columns, average_rows(columns, subjects)[subjects], rtol=1e-12, atol=0):
        return False
    tested = _orthogonalize(columns, design[:, hypothesis.others])
    within = np.sum((tested - average_rows(tested, subjects)[subjects]) ** 2)
    return hypothesis.term.has_subject_term or bool(within > tested.shape[1] / 2)


def _adjust_between(field: Field, tested: Array, residuals: Array, model_basis: Array) -> Field:
    """Adjust `field` for a variance that depends on the design, by Box's (1954) approximation."""
    residual_fractions = np.maximum(1 - sum_squares(model_basis.T), 1e-12)
    variances = np.mean(residuals**2, axis=1) / residual_fractions
    variances = np.maximum(model_basis @ (model_basis.T @ variances), 0)
    mean_variance = np.average(variances, weights=residual_fractions)
    df = field.df * mean_variance**2 / np.average(variances**2, weights=residual_fractions)
    covariance = (tested.T * variances / mean_variance) @ tested
    size = 1 / max(np.sum(tested**3) ** 2, 1e-12)  # of a mean that is as skewed as the estimate
    effect = compute_mean_skewness_effect(residuals, field.df, size) if field.rank == 1 else 0.0
    adjusted = _match_covariance(field, covariance)
    # The estimated excess variance rests on few rows, at about 1 + length / pi independent points.
    contributions = sum_squares(tested.T) * variances
    excess_df = contributions.sum() ** 2 / (contributions @ contributions + 1e-300)
    excess_df = max(excess_df - 1, 1) * (1 + field.length / np.pi)
    df = 1 / (1 / df + (1 - adjusted.scale**-2) / excess_df)
    # The largest eigenvalue sets the far tail, where a simultaneous critical value lies.
    rank = max(np.trace(covariance) / (np.linalg.eigvalsh(covariance)[-1] + 1e-300), 1)
    return replace(adjusted, df=df, rank=rank, skewness_effect=effect)


def _adjust_within(field: Field, tested: Array, residuals: Array, subjects: IntArray) -> Field:
    """Adjust `field` for a departure from sphericity, as Greenhouse and Geisser (1959) do."""
    counts = np.bincount(subjects)[:, None]
    # Each subject's contribution to each column of the estimate, (rank, subjects, points).
    scores = np.array([counts * average_rows(c[:, None] * residuals, subjects) for c in tested.T])
    count = len(counts)
    covariance = np.einsum("aij,bij->ab", scores, scores) / scores.shape[2] * count / (count - 1)
    effect = compute_mean_skewness_effect(scores[0], count - 1, count) if field.rank == 1 else 0.0
    adjusted = _match_covariance(replace(field, skewness_effect=effect), covariance)
    return replace(adjusted, df=field.df * adjusted.rank / field.rank)


def _match_covariance(field: Field, covariance: Array) -> Field:
    """Give the numerator of F the mean and variance that follow from the estimate's covariance."""
    trace = max(float(np.trace(covariance)), 1e-12)
    rank = max(trace**2 / (np.sum(covariance**2) + 1e-300), 1)
    return replace(field, rank=rank, scale=max(trace / field.rank, 1) ** 0.5)


def _orthogonalize(columns: Array, *others: Array) -> Array:
    """Return an orthonormal basis of the part of `columns` that is orthogonal to `others`."""
    norms = np.linalg.norm(columns, axis=0)
    # The subjects' means of a centred column are zero only up to rounding.
    is_nonzero = norms > 1e-13 * norms.max(initial=0)
    columns = columns[:, is_nonzero] / norms[is_nonzero]
    if others:
        basis = _orthogonalize(np.hstack(others))
        columns = columns - basis @ (basis.T @ columns)
    left, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(left[:, singular_values > RANK_TOLERANCE])
