"""The compiled loops of projection pursuit regression: three smoothers and the optimiser.

They share a file because Numba's cache does not notice a change in a callee's file, and they are
plain loops because array expressions take several times as long to compile.

Throughout, `t` is the projection, `r` the response and `w` the weights. A smoother fills `fit` and
`slope` with its value and derivative at each row. A score is minus twice a log likelihood. `n` is
the number of observations if the dispersion is estimated, and 0 if it is known to be 1.
"""

from math import log, sqrt

import numpy as np

from tubelib._utils.typing import Array
from tubelib.pursuit.jit import compile_kernel

#: The number of knot intervals, the screening penalty or 0, and the direction's ridge and lasso.
type SplineSettings = tuple[int, float, Array, Array]
#: The rows' counts, the count on each side of a window's centre, and the number of bins or 0.
type WindowSettings = tuple[Array, float, int]

KNOT_LIMIT = 3.5  # standard deviations; a spline is linear beyond, where rows are few
PENALTY_COUNT = 19  # each is a quarter of the last, from a line to an unpenalised spline
# The prior cost of each penalty after the third, which shrinks ridge functions towards lines. It
# was set on the tuning tables of the accuracy benchmark.
ROUGHNESS_COST = 0.6
MAX_SCORE_RISE = 6.0  # the scan of penalties ends this far above its minimum
# The linear spline that compares starts; set on simulated sines of 200 to 1,000 rows.
SCREENING_KNOT_COUNT = 15
SCREENING_KNOT_LIMIT = 3.0
LASSO_ROUNDING = 0.1  # |x| becomes sqrt(x^2 + LASSO_ROUNDING), which is differentiable
MAX_SQUARED_STEP = 0.5  # a step turns the direction by at most 35 degrees
# BASIS[piece, k] has six times the coefficients of 1, u, u^2 and u^3 in the k-th cubic B-spline,
# where u is the position in the linear left tail, a knot interval, or the linear right tail.
BASIS = np.zeros((3, 4, 4))
BASIS[0, :, :2] = [[4, -3], [4, 0], [-2, 3], [0, 0]]
BASIS[1] = [[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]
BASIS[2, :, :2] = [[0, 0], [1, -3], [4, 0], [1, 3]]
BASIS /= 6
BASIS_PRODUCTS = np.array([[[np.convolve(u, v) for v in piece] for u in piece] for piece in BASIS])
SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])


@compile_kernel
def _dot(u: Array, v: Array) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@compile_kernel
def _multiply(vector: Array, matrix: Array, out: Array) -> None:
    """Set `out` to vector @ matrix, reading two rows in each pass."""
    first = len(vector) % 2
    for i in range(len(out)):
        out[i] = first * vector[0] * matrix[0, i]
    for j in range(first, len(vector), 2):
        for i in range(len(out)):
            out[i] += vector[j] * matrix[j, i] + vector[j + 1] * matrix[j + 1, i]


@compile_kernel
def _find_range(t: Array) -> tuple[float, float]:
    low = high = t[0]
    for i in range(len(t)):
        low = t[i] if t[i] < low else low
        high = t[i] if t[i] > high else high
    return low, high + 1e-9


@compile_kernel
def _factorize(system: Array, penalty: float, work: Array) -> tuple[float, float]:
    """Factorise B'WB + penalty D'D as LDL' in `work`; return r'WBb and the log determinant.

    Row i of `system` has entries (i, i) to (i, i + 3) of B'WB, entry i of B'Wr, and entries (i, i)
    to (i, i + 3) of D'D. Its last three rows are padding.
    """
    for i in range(len(system)):
        work[i, 4] = system[i, 4]
        for k in range(4):
            work[i, k] = system[i, k] + penalty * system[i, 5 + k]
    explained = log_determinant = 0.0
    product = 1.0
    for i in range(len(system) - 3):
        pivot = abs(work[i, 0]) + 1e-13 * penalty
        inverse = 1 / pivot
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_determinant += log(product)
            product = 1.0
        explained += work[i, 4] * work[i, 4] * inverse
        for k in range(1, 4):
            factor = work[i, k] * inverse
            work[i + k, 4] -= factor * work[i, 4]
            for m in range(k, 4):
                work[i + k, m - k] -= factor * work[i, m]
        work[i, 0] = inverse
    return explained, log_determinant + log(product)


@compile_kernel
def _fit_spline(
    t: Array, r: Array, w: Array, n: float, total: float, pieces: Array, fit: Array, slope: Array
) -> tuple[float, float, float]:
    """Fit the P-spline whose penalty is most probable; return the score, tr(S) and penalised RSS.

    The score combines the restricted likelihood with `ROUGHNESS_COST`. `total` is the weighted sum
    of squares of `r`. Row j of `pieces` receives the origin and the width of the j-th polynomial
    piece, then its coefficients.
    """
    last = len(pieces) - 1
    size = last + 2
    low, high = _find_range(t)
    if low < KNOT_LIMIT / 2 and high > -KNOT_LIMIT / 2:
        low = low if low > -KNOT_LIMIT else -KNOT_LIMIT
        high = high if high < KNOT_LIMIT else KNOT_LIMIT
    width = (high - low) / (last - 1)
    rate = 1 / width
    # Until the last loop, `fit` holds each row's piece and `slope` its position u in that piece.
    for i in range(len(t)):
        position = (t[i] - low) * rate + 1
        fit[i] = np.int32(0.0 if not position > 0 else last if position > last else position)
        slope[i] = position - fit[i]

    # The normal equations need only the sums of w u^k and w r u^k in each piece.
    moments = np.zeros((last + 1, 11))
    for i in range(len(t)):
        index = np.uint32(fit[i])
        u = slope[i]
        term = w[i]
        response = r[i]
        for k in range(7):
            moments[index, k] += term
            if k < 4:
                moments[index, 7 + k] += term * response
            term *= u
    system = np.zeros((size + 3, 9))
    total_weight = 0.0
    for j in range(last + 1):
        kind = (j > 0) + (j == last)
        total_weight += moments[j, 0]
        for k in range(4):
            for power in range(4):
                system[j - kind + k, 4] += BASIS[kind, k, power] * moments[j, 7 + power]
            for m in range(k, 4):
                entry = 0.0
                for power in range(7):
                    entry += BASIS_PRODUCTS[kind, k, m, power] * moments[j, power]
                system[j - kind + k, m - k] += entry
    for j in range(size - 2):
        for k in range(3):
            for m in range(k, 3):
                system[j + k, 5 + m - k] += SECOND_DIFFERENCE[k] * SECOND_DIFFERENCE[m]

    work = np.zeros((size + 3, 5))
    penalty = best_penalty = 0.1 * total_weight * size * size * size
    best_score = best_rss = np.inf
    for penalty_index in range(PENALTY_COUNT):
        explained, log_determinant = _factorize(system, penalty, work)
        rss = abs(total - explained) + 1e-10 * total
        score = (n * log(rss) if n else rss) + log_determinant - (size - 2) * log(penalty)
        score += ROUGHNESS_COST * (penalty_index - 2) if penalty_index > 2 else 0.0
        if score < best_score - 0.01:
            best_score = score
            best_penalty = penalty
            best_rss = rss
        elif score > best_score + MAX_SCORE_RISE:
            break
        penalty /= 4
    # tr(S) is the size minus the derivative of the log determinant in the log penalty.
    increment = _factorize(system, best_penalty * 1.01, work)[1]
    increment -= _factorize(system, best_penalty, work)[1]

    for j in range(size - 1, -1, -1):
        for k in range(1, 4):
            work[j, 4] -= work[j, k] * work[j + k, 4]
        work[j, 4] *= work[j, 0]
    for j in range(last + 1):
        kind = (j > 0) + (j == last)
        pieces[j, 0] = low + (j - 1) * width
        pieces[j, 1] = width
        for power in range(4):
            entry = 0.0
            for k in range(4):
                entry += BASIS[kind, k, power] * work[j - kind + k, 4]
            pieces[j, 2 + power] = entry
    for i in range(len(t)):
        index = np.uint32(fit[i])
        u = slope[i]
        cubic = pieces[index, 5] * u
        quadratic = (pieces[index, 4] + cubic) * u
        linear = pieces[index, 3] + quadratic
        fit[i] = pieces[index, 2] + linear * u
        slope[i] = rate * (linear + quadratic + cubic * u)
    return best_score, size - increment / log(1.01), best_rss


@compile_kernel
def _fit_linear_spline(
    t: Array, r: Array, w: Array, total: float, penalty: float, fit: Array, slope: Array
) -> float:
    """Fit a linear spline with fixed knots; return the penalised RSS.

    `penalty` applies to first differences, relative to the total weight. This smoother is faster
    than `_fit_spline`, and stands in for it while starts are compared.
    """
    # Columns 0 to 4 sum w, w u, w u^2, w r and w r u; columns 5 and 6 solve the tridiagonal system.
    sums = np.zeros((SCREENING_KNOT_COUNT + 1, 7))
    rate = (SCREENING_KNOT_COUNT - 1) / (2 * SCREENING_KNOT_LIMIT)
    end = SCREENING_KNOT_COUNT - 1.0
    for i in range(len(t)):
        position = (t[i] + SCREENING_KNOT_LIMIT) * rate
        position = 0.0 if not position > 0 else end if position > end else position
        fit[i] = np.int32(position)
        slope[i] = position - fit[i]
    for i in range(len(t)):
        index = np.uint32(fit[i])
        u = slope[i]
        weight = w[i]
        weighted = weight * r[i]
        sums[index, 0] += weight
        sums[index, 1] += weight * u
        sums[index, 2] += weight * u * u
        sums[index, 3] += weighted
        sums[index, 4] += weighted * u
    total_weight = 0.0
    for j in range(SCREENING_KNOT_COUNT):
        total_weight += sums[j, 0]
    penalty *= total_weight
    rss = total * (1 + 1e-10)
    pivot = rhs = 0.0
    for j in range(SCREENING_KNOT_COUNT):
        pivot += sums[j, 0] - 2 * sums[j, 1] + sums[j, 2] + penalty * (j < end)
        rhs += sums[j, 3] - sums[j, 4]
        off_diagonal = sums[j, 1] - sums[j, 2] - penalty
        sums[j, 5] = rhs / pivot
        sums[j, 6] = off_diagonal / pivot
        rss -= rhs * sums[j, 5]
        pivot = sums[j, 2] + penalty - off_diagonal * sums[j, 6]
        rhs = sums[j, 4] - off_diagonal * sums[j, 5]
    for j in range(SCREENING_KNOT_COUNT - 2, -1, -1):
        sums[j, 5] -= sums[j, 6] * sums[j + 1, 5]
        sums[j, 6] = sums[j + 1, 5] - sums[j, 5]
    sums[SCREENING_KNOT_COUNT - 1, 6] = 0
    for i in range(len(t)):
        index = np.uint32(fit[i])
        fit[i] = sums[index, 5] + sums[index, 6] * slope[i]
        slope[i] = rate * sums[index, 6]
    return abs(rss)


@compile_kernel
def _fit_polynomial(t: Array, r: Array, w: Array, degree: int, fit: Array, slope: Array) -> float:
    """Regress `r` on orthogonal polynomials from Stieltjes' recurrence; return their number."""
    # Rows k % 2 and 1 - k % 2 hold the polynomials of degree k and k - 1.
    values = np.zeros((2, len(t)))
    derivatives = np.zeros((2, len(t)))
    for i in range(len(t)):
        values[0, i] = 1
        fit[i] = slope[i] = 0
    previous_norm = 1e-200
    for k in range(degree + 1):
        current = k % 2
        previous = 1 - current
        norm = moment = product = 0.0
        for i in range(len(t)):
            weighted = w[i] * values[current, i]
            norm += weighted * values[current, i]
            moment += weighted * values[current, i] * t[i]
            product += weighted * (r[i] - fit[i])
        if norm < 1e-11 * previous_norm:  # t has only k distinct values
            return k
        coefficient = product / norm
        centre = moment / norm
        ratio = norm / previous_norm if k else 0.0
        for i in range(len(t)):
            value = values[current, i]
            derivative = derivatives[current, i]
            fit[i] += coefficient * value
            slope[i] += coefficient * derivative
            values[previous, i] = (t[i] - centre) * value - ratio * values[previous, i]
            derivatives[previous, i] *= -ratio
            derivatives[previous, i] += value + (t[i] - centre) * derivative
        previous_norm = norm
    return degree + 1


@compile_kernel
def _group_rows(t: Array, counts: Array, bin_count: int, max_count: float) -> tuple[Array, int]:
    """Return each row's group, numbered in order of `t`, and the number of groups.

    The groups are `bin_count` equal intervals if none holds more than `max_count`. Otherwise they
    are the values of `t` to 30 bits, which a radix sort orders in linear time.
    """
    low, high = _find_range(t)
    groups: Array = np.zeros(len(t), np.int64)
    if bin_count:
        histogram = np.zeros(bin_count)
        rate = bin_count / (high - low)
        for i in range(len(t)):
            position = (t[i] - low) * rate
            groups[i] = int(position) if position < bin_count else bin_count - 1
            histogram[groups[i]] += counts[i]
        if _find_range(histogram)[1] <= max_count:
            return groups, bin_count
    keys: Array = np.zeros(len(t), np.int64)  # t in the high bits, the row index in the low 32
    offsets = np.zeros(4 * 256, np.int64)
    rate = (2**30 - 1) / (high - low)
    for i in range(len(t)):
        # The arbitrary shift keeps rounded data away from the boundary between two integers.
        keys[i] = int((t[i] - low) * rate + 0.31) << 32 | i
        for digit in range(4):
            offsets[256 * digit + (keys[i] >> 32 + 8 * digit & 255)] += 1
    for digit in range(4):
        total = 0
        for j in range(256 * digit, 256 * digit + 256):
            total += offsets[j]
            offsets[j] = total - offsets[j]
        for key in keys:
            j = 256 * digit + (key >> 32 + 8 * digit & 255)
            groups[offsets[j]] = key
            offsets[j] += 1
        keys, groups = groups, keys
    group_count = 0
    for k in range(len(t)):
        group_count += k == 0 or keys[k] >> 32 != keys[k - 1] >> 32
        groups[keys[k] & 0xFFFFFFFF] = group_count - 1
    return groups, group_count


@compile_kernel
def _fit_running_lines(
    t: Array, r: Array, w: Array, window: WindowSettings, fit: Array, slope: Array
) -> float:
    """Fit a line to the window around each row, and return tr(S).

    The rows of a group share a window, and a group at the edge of a window counts in part.
    """
    counts, half_width, bin_count = window
    groups, group_count = _group_rows(t, counts, bin_count, half_width / 2)
    sums = np.zeros((group_count + 1, 6))
    for i in range(len(t)):
        wt = w[i] * t[i]
        moments = (counts[i], w[i], wt, wt * t[i], w[i] * r[i], wt * r[i])
        for m in range(6):
            sums[groups[i] + 1, m] += moments[m]
    for g in range(group_count):
        for m in range(6):
            sums[g + 1, m] += sums[g, m]
    totals = sums[group_count]
    local = np.zeros(6)  # the same moments within one window
    lines = np.zeros((group_count, 5))
    first = last = 0
    for g in range(group_count):
        middle = (sums[g, 0] + sums[g + 1, 0]) / 2
        radius = max((sums[g + 1, 0] - sums[g, 0]) / 2, half_width)
        start = max(middle - radius, 0.0)
        stop = min(middle + radius, totals[0])
        while sums[first + 1, 0] <= start:
            first += 1
        while sums[last + 1, 0] < stop:
            last += 1
        first_fraction = (start - sums[first, 0]) / (sums[first + 1, 0] - sums[first, 0])
        last_fraction = (stop - sums[last, 0]) / (sums[last + 1, 0] - sums[last, 0])
        for m in range(1, 6):
            below = sums[first, m] + first_fraction * (sums[first + 1, m] - sums[first, m])
            local[m] = sums[last, m] + last_fraction * (sums[last + 1, m] - sums[last, m]) - below
        inverse_weight = 1 / (local[1] + 1e-14 * totals[1])
        centre = local[2] * inverse_weight
        spread = local[3] - centre * local[2]
        inverse_spread = 1 / spread if spread > 1e-12 * totals[3] else 0.0
        lines[g, 0] = centre
        lines[g, 1] = inverse_weight
        lines[g, 2] = inverse_spread
        lines[g, 3] = local[4] * inverse_weight
        lines[g, 4] = (local[5] - centre * local[4]) * inverse_spread
    trace = 0.0
    for i in range(len(t)):
        g = groups[i]
        offset = t[i] - lines[g, 0]
        trace += w[i] * (lines[g, 1] + offset * offset * lines[g, 2])
        fit[i] = lines[g, 3] + lines[g, 4] * offset
        slope[i] = lines[g, 4]
    return trace


@compile_kernel
def _evaluate_prior(
    direction: Array, ridge: Array, lasso: Array, gradient: Array, curvature: Array
) -> float:
    """Return the elastic-net penalty, and fill in its gradient and its diagonal curvature."""
    penalty = 0.0
    for j in range(len(direction)):
        curvature[j] = 2 * ridge[j]
        gradient[j] = curvature[j] * direction[j]
        penalty += ridge[j] * direction[j] * direction[j]
    for k in range(len(lasso)):
        entry = _dot(lasso[k], direction)
        root = sqrt(entry * entry + LASSO_ROUNDING)
        penalty += root
        inverse = 1 / root
        for j in range(len(direction)):
            gradient[j] += lasso[k, j] * entry * inverse
            curvature[j] += lasso[k, j] * lasso[k, j] * inverse
    return penalty


@compile_kernel
def _update_inverse_hessian(inverse: Array, step: Array, change: Array) -> None:
    """Apply the BFGS update for a `step` that changed the gradient by `change`."""
    secant = _dot(change, step)
    if secant > 1e-9:
        image = np.zeros(len(step))
        _multiply(change, inverse, image)
        factor = 1 + _dot(image, change) / secant
        for j in range(len(step)):
            for k in range(len(step)):
                cross = step[j] * image[k] + image[j] * step[k]
                inverse[j, k] += (factor * step[j] * step[k] - cross) / secant


@compile_kernel
def optimize_direction(
    Z: Array,
    n: float,
    spline: SplineSettings | None,
    degree: int | None,
    window: WindowSettings | None,
    r: Array,
    w: Array,
    start: Array,
    max_steps: int,
    tolerance: float,
) -> tuple[Array, Array, Array, float, float, float]:
    """Minimise the score of one ridge function over unit directions; return a `RidgeTerm`'s fields.

    One of `spline`, `degree` and `window` selects the smoother, and the others are None, so that
    Numba compiles that smoother alone. `Z` is (q, rows) and white, so the Gauss-Newton Hessian is
    nearly a multiple of the identity, from which BFGS starts. It stops after `max_steps` other
    directions, or when it predicts a decrease below `tolerance`.
    """
    q, row_count = Z.shape
    t = np.zeros(row_count)
    slope = np.zeros(row_count)
    step = np.zeros(q)
    gradient = np.zeros(q)
    prior_gradient = np.zeros(q)
    prior_curvature = np.zeros(q)
    change = np.zeros(q)
    inverse_hessian = np.zeros((q, q))
    direction = start
    values = r
    pieces = best_pieces = np.zeros((0, 6))
    best_score = np.inf
    df = predicted_decrease = 0.0
    direction_df = q - 1.0
    total = 1e-200
    for i in range(row_count):
        total += w[i] * r[i] * r[i]
    for step_index in range(max_steps + 1):
        trial = np.zeros(q)
        norm = sqrt(_dot(direction, direction) + 2 * _dot(direction, step) + _dot(step, step))
        for j in range(q):
            trial[j] = (direction[j] + step[j]) / norm
        _multiply(trial, Z, t)
        fit = np.zeros(row_count)
        score = trace = rss = 0.0
        if degree is not None:
            trace = _fit_polynomial(t, r, w, degree, fit, slope)
        if window is not None:
            trace = _fit_running_lines(t, r, w, window, fit, slope)
        if spline is not None:
            interval_count, screening_penalty, ridge, lasso = spline
            if not screening_penalty:
                pieces = np.zeros((interval_count + 2, 6))
                score, trace, rss = _fit_spline(t, r, w, n, total, pieces, fit, slope)
            else:
                rss = _fit_linear_spline(t, r, w, total, screening_penalty, fit, slope)
                score = n * log(rss) if n else rss
            score += _evaluate_prior(trial, ridge, lasso, prior_gradient, prior_curvature)
        else:
            rss = 1e-14 * total
            for i in range(row_count):
                rss += w[i] * (r[i] - fit[i]) * (r[i] - fit[i])
            score = n * log(rss) if n else rss

        if step_index and not score < best_score:
            predicted_decrease /= 3
            step_factor = 1 / 3
        else:
            direction = trial
            values = fit
            best_pieces = pieces
            best_score = score
            df = trace
            if step_index == max_steps:
                break
            scale = 2 * n / rss if n else 2.0
            curvature = 1e-9
            for i in range(row_count):
                curvature += scale * w[i] * slope[i] * slope[i]
                t[i] = scale * w[i] * slope[i] * (fit[i] - r[i])
            direction_df = 0.0
            for j in range(q):
                change[j] = prior_gradient[j] + _dot(t, Z[j])
                inverse_curvature = 1 / (curvature + prior_curvature[j])
                direction_df += (1 - trial[j] * trial[j]) * curvature * inverse_curvature
                if not step_index:
                    inverse_hessian[j, j] = inverse_curvature
            radial = _dot(change, trial)
            for j in range(q):
                tangential = change[j] - radial * trial[j]
                change[j] = tangential - gradient[j]
                gradient[j] = tangential
            _update_inverse_hessian(inverse_hessian, step, change)
            _multiply(gradient, inverse_hessian, step)
            predicted_decrease = _dot(step, gradient) / 2
            length = _dot(step, step)
            step_factor = -sqrt(MAX_SQUARED_STEP / length) if length > MAX_SQUARED_STEP else -1.0
        if not predicted_decrease > tolerance:
            break
        for j in range(q):
            step[j] *= step_factor
    return direction, values, best_pieces, best_score, df, direction_df
