"""Intervals and relaxations against 400-bit arithmetic."""

import itertools

import mpmath
import numpy as np
import pytest

from ncet_dsl.bounding.relaxations import relax, step_interval
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.primitives import smooth_curves
from ncet_dsl.primitives.derivative_curves import derivative_curve
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.steps import Bilinear, Rowwise, Smooth

pytestmark = pytest.mark.filterwarnings("error")

mp = mpmath.mp.clone()
mp.prec = 400
ORIGIN = Origin("unit", "test")


def relaxed(step, bounds):
    slacks = [np.zeros_like(lower) for lower, _ in bounds]
    return relax(step, bounds, step_interval(step, ORIGIN, bounds), slacks, 1e-15)


def exp(x):
    return mp.exp(max(min(x, 10**6), -(10**6)))  # far past float64 either way


def sigmoid(x):
    return 1 / (1 + exp(-x))


def erf(x):
    return mp.erf(max(min(x, 50), -50))


def elu(alpha):
    return smooth_curves.Elu(alpha), lambda x: x if x > 0 else alpha * mp.expm1(max(x, -(10**6)))


def power(exponent):
    return smooth_curves.Power(exponent), lambda x: x ** mp.mpf(exponent)


def gauss(x):
    return exp(-x * x / 2) / mp.sqrt(2 * mp.pi)


def bump(x):
    return sigmoid(x) * sigmoid(-x)


CURVES = {
    "tanh'": (derivative_curve("tanh", 1), lambda x: 4 * bump(2 * x)),
    "sigmoid''": (derivative_curve("sigmoid", 2), lambda x: bump(x) * (1 - 2 * sigmoid(x))),
    "silu'": (derivative_curve("silu", 1), lambda x: sigmoid(x) + x * bump(x)),
    "gelu'''": (derivative_curve("gelu", 3), lambda x: (x**3 - 4 * x) * gauss(x)),
    "sigmoid": (smooth_curves.Sigmoid(), sigmoid),
    "tanh": (smooth_curves.Tanh(), lambda x: mp.tanh(max(min(x, 10**3), -(10**3)))),
    "erf": (smooth_curves.Erf(), erf),
    "exp": (smooth_curves.Exp(), exp),
    "log": (smooth_curves.Log(), mp.log),
    "softplus": (smooth_curves.Softplus(), lambda x: max(x, 0) + mp.log1p(exp(-abs(x)))),
    "gelu": (smooth_curves.Gelu(), lambda x: x * (1 + erf(x / mp.sqrt(2))) / 2),
    "tanh gelu": (
        smooth_curves.TanhGelu(),
        lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
    ),
    "silu": (smooth_curves.Silu(), lambda x: x * sigmoid(x)),
    "sin": (smooth_curves.Sin(), mp.sin),
    "cos": (smooth_curves.Cos(), mp.cos),
    **{f"elu {alpha}": elu(alpha) for alpha in (1.0, 1.67, 0.1, -0.5)},
    **{f"power {p}": power(p) for p in (2, 3, -1, -2, 0.5, -0.5, 0.1, 1.5)},
}
CENTRES = [0, 1e-200, 1e-9, 0.3, 0.7517915, 2**0.5, np.pi / 2, 2.39935728, np.pi, 7, 40, 720, 1e6]
CENTRES += [1e12, 1e200]
RADII = [0, 1e-300, 1e-15, 1e-8, 1e-3, 0.4, 1.5, 3, 30, 1e4, 1e100, 1e308]


def precise(values):
    return [mp.mpf(value) for value in values]


def intervals_of(curve):
    pairs = [(s * c - r, s * c + r) for c in CENTRES for s in (1, -1) for r in RADII]
    pairs += [(0.0, r) for r in RADII] + [(1e-12, 1e-12 + r) for r in RADII]
    lower, upper = np.array(sorted(set(pairs))).T
    inside = {"x > 0": lower > 0, "x >= 0": lower >= 0, "x != 0": (lower > 0) | (upper < 0)}
    kept = inside.get(curve.domain, np.isfinite(lower))
    return lower[kept, None], upper[kept, None]


def assert_encloses(step, bounds, coefficients, samples, function):
    """`samples(box, rows, slopes)` gives points, and `function` the exact value at one."""
    lower, upper = step_interval(step, ORIGIN, bounds)
    relaxation = relaxed(step, bounds)
    passes = [relaxation.backward(coefficients, None)]
    if relaxation.alpha is not None:
        shape = (*coefficients.shape[:2], relaxation.alpha.shape[2])
        alpha = np.random.default_rng(0).uniform(-0.2, 1.2, shape).clip(0, 1)
        passes.append(relaxation.backward(coefficients, alpha))
    coefficients = np.tile(coefficients, (1, len(passes), 1))
    slopes = np.hstack([np.concatenate(parts, axis=2) for parts, _ in passes])
    offsets = np.hstack([offset for _, offset in passes])
    assert np.isfinite(slopes).all()
    assert not np.isnan([lower, upper]).any()
    for box in range(len(lower)):
        rows = [
            (precise(c), precise(a), mp.mpf(float(b)))
            for c, a, b in zip(coefficients[box], slopes[box], offsets[box], strict=True)
        ]
        for point in samples(box, coefficients[box], slopes[box]):
            x = precise(point)
            y, where = function(x), (point, [(low[box], high[box]) for low, high in bounds])
            for low, value, high in zip(lower[box], y, upper[box], strict=True):
                assert float(low) <= value <= float(high), where
            for c, a, b in rows:
                assert mp.fdot(c, y) <= mp.fdot(a, x) + b, where


@pytest.mark.parametrize("name", CURVES)
def test_curves_are_enclosed_on_tiny_huge_degenerate_and_bent_intervals(name):
    curve, exact = CURVES[name]
    lower, upper = intervals_of(curve)
    signs = np.tile([[1.0], [-0.7]], (len(lower), 1, 1))
    share, fixed = np.linspace(0, 1, 1001), np.r_[np.linspace(-20, 20, 4001), curve.turns]

    def samples(box, rows, slopes):
        low, high = lower[box, 0], upper[box, 0]
        with np.errstate(all="ignore"):
            inside = fixed[(low < fixed) & (fixed < high)]
            grid = np.clip(np.r_[low * (1 - share) + high * share, inside], low, high)
            nearest = np.nan_to_num(rows * curve(grid) - slopes * grid).argmax(axis=1)
        return [[x] for x in {low, high, grid[500], *grid[nearest]}]

    step = Smooth((0,), 1, curve)
    assert_encloses(step, [(lower, upper)], signs, samples, lambda x: [exact(x[0])])


@pytest.mark.parametrize("name", CURVES)
def test_declared_geometry_matches_the_real_curve(name):
    curve, exact = CURVES[name]
    points = np.linspace(-6, 6, 40)
    points = points[points > 0] if ">" in curve.domain else points
    for x, slope, bend in zip(
        precise(points), curve.derivative(points), curve.curvature(points), strict=True
    ):
        assert abs(mp.diff(exact, x) - slope) <= curve.error(slope)
        assert mp.diff(exact, x, 2) * bend >= -1e-50
    if not name.startswith("elu"):
        assert all(abs(mp.diff(exact, mp.mpf(x))) < 1e-15 for x in curve.turns)
        assert all(abs(mp.diff(exact, mp.mpf(x), 2)) < 1e-15 for x in curve.bends)


@pytest.mark.parametrize("name", CURVES)
def test_lines_are_nearly_the_best_at_the_centre(name):
    curve, _ = CURVES[name]
    rng = np.random.default_rng(0)
    lower = rng.uniform(-4, 2, 40) if curve.domain == "x real" else rng.uniform(0.1, 2, 40)
    upper = lower + rng.uniform(0.1, 6, 40)
    relaxation = relaxed(Smooth((0,), 1, curve), [(lower[:, None], upper[:, None])])
    (slopes,), offsets = relaxation.backward(np.ones((40, 1, 1)), None)
    centre, share = (lower + upper) / 2, np.linspace(1e-9, 1, 200)[:, None]
    left, right = (curve(centre + s * share * (upper - centre)) for s in (-1, 1))
    chords = (left[:, None] * share + right * share[:, None]) / (share + share[:, None])
    span = np.ptp(np.r_[left, right], axis=0)
    assert (slopes.ravel() * centre + offsets.ravel() <= chords.max((0, 1)) + 0.02 * span).all()


def boxes_of(size, rng):
    """Boxes with a common shift, a spread and a radius, each from tiny to huge."""
    scales = itertools.product([0, 1e8], [1e-7, 1, 6, 1e3], [0, 1e-9, 0.01, 0.3, 3, 1e3])
    scales = [*scales, (0, 1e-170, 1e-171), (0, 1e170, 1e169), (1e300, 1e290, 1), (0, 1e17, 1)]
    shift, spread, radius = np.array(scales).T[..., None]
    centre = shift + spread * rng.normal(size=(len(scales), size))
    radius = radius * rng.uniform(0, 1, centre.shape) * (rng.random(centre.shape) < 0.85)
    return centre - radius, centre + radius


def assert_sampled(step, bounds, function, rng):
    lower, upper = (np.hstack(ends) for ends in zip(*bounds, strict=True))
    rows = np.r_[np.eye(step.size), -np.eye(step.size), rng.normal(size=(1, step.size))]

    def samples(box, rows, slopes):
        share = rng.random((200, lower.shape[1]))
        share[1:150], share[0] = share[1:150].round(), 0.5
        points = np.clip(lower[box] + share * (upper - lower)[box], lower[box], upper[box])
        with np.errstate(all="ignore"):
            values = step.evaluate(
                *np.split(points, [bounds[0][0].shape[1]], axis=1)[: len(bounds)]
            )
            excess = np.c_[values @ rows.T - points @ slopes.T, values, -values]
        return points[np.unique([0, *np.nan_to_num(excess).argmax(axis=0)])]

    assert_encloses(step, bounds, np.tile(rows, (len(lower), 1, 1)), samples, function)


def log_softmax(x):
    shifted = [value - max(x) for value in x]
    rest = mp.log1p(mp.fsum(exp(value) for value in sorted(shifted)[:-1]))
    return [value - rest for value in shifted]


def normalize(x, eps=1e-5):
    centred = [mp.fsum(value - other for other in x) / len(x) for value in x]
    return [value / mp.sqrt(mp.fdot(centred, centred) / len(x) + eps) for value in centred]


ROWWISE = {
    "softmax": lambda x: [exp(value) for value in log_softmax(x)],
    "log_softmax": log_softmax,
    "normalize": normalize,
}


@pytest.mark.parametrize("kind", ROWWISE)
@pytest.mark.parametrize(("count", "width"), [(1, 1), (2, 2), (1, 3), (1, 6)])
def test_rowwise_steps_are_enclosed(kind, count, width):
    rng = np.random.default_rng(width)
    step = Rowwise((0,), count * width, width, kind, 1e-5)

    def exact(x):
        return [y for k in range(0, len(x), width) for y in ROWWISE[kind](x[k : k + width])]

    assert_sampled(step, [boxes_of(step.size, rng)], exact, rng)


def divided(step, x):
    """The exact value of a kind that divides one row by its scale."""
    if step.kind == "normalize":
        x = [mp.fsum(value - other for other in x) / len(x) for value in x]
    scale = mp.fsum(map(abs, x)) / len(x)
    if step.kind != "l1":
        scale = x[-1] if step.kind == "share" else mp.sqrt(mp.fdot(x, x) / len(x) + step.eps)
    return [value / (max(scale, step.floor) + step.offset) for value in x]


GUARDS = [(0.0, 1e-12, 0.0), (0.1, 1.0, 0.25), (0.0, -np.inf, 1e-6)]


@pytest.mark.parametrize("kind", ["normalize", "rms", "l1"])
@pytest.mark.parametrize("guards", GUARDS)
def test_rows_that_are_divided_by_a_guarded_norm_are_enclosed(kind, guards):
    rng, step = np.random.default_rng(0), Rowwise((0,), 3, 3, kind, *guards)
    assert_sampled(step, [boxes_of(3, rng)], lambda x: divided(step, x), rng)


@pytest.mark.parametrize("guards", [*GUARDS, (0.0, -np.inf, 0.0)])
def test_shares_are_enclosed_whatever_the_signs(guards):
    rng, step = np.random.default_rng(0), Rowwise((0,), 4, 4, "share", *guards)
    lower, upper = boxes_of(3, rng)
    lower, upper = np.r_[lower, np.maximum(lower, 0)], np.r_[upper, np.maximum(upper, 0)]
    error = 1e-15 * (np.abs(lower) + np.abs(upper)).sum(axis=1)
    lower, upper = np.c_[lower, lower.sum(axis=1) - error], np.c_[upper, upper.sum(axis=1) + error]
    defined = (step.divisor(lower[:, -1]) > 0) | (step.divisor(upper[:, -1]) < 0)
    lower, upper = lower[defined], upper[defined]

    def samples(box, rows, slopes):
        ends = zip(lower[box, :-1], (lower / 2 + upper / 2)[box, :-1], upper[box, :-1], strict=True)
        points = rng.permutation(list(itertools.product(*ends)))[:6]
        return [[*point, mp.fsum(precise(point))] for point in points]

    rows = np.tile(np.r_[np.eye(4), -np.eye(4)], (len(lower), 1, 1))
    assert_encloses(step, [(lower, upper)], rows, samples, lambda x: divided(step, x))


@pytest.mark.parametrize("sizes", [(3, 1, 1, 1), (1, 2, 3, 2), (2, 1, 2, 1)])
def test_products_are_enclosed(sizes):
    count, rows, inner, columns = sizes
    rng = np.random.default_rng(inner)
    bounds = [boxes_of(count * inner * other, rng) for other in (rows, columns)]

    def exact(x):
        left, right = np.split(np.array(x, dtype=object), [count * rows * inner])
        return list((left.reshape(count, rows, inner) @ right.reshape(count, inner, -1)).ravel())

    assert_sampled(Bilinear((0, 1), *sizes), bounds, exact, rng)


STEPS = [Rowwise((0,), 4, 4, kind, 1e-5) for kind in ROWWISE] + [Bilinear((0, 1), 1, 2, 2, 2)]


@pytest.mark.parametrize("step", STEPS)
def test_the_gap_shrinks_with_the_square_of_the_radius(step):
    centre, radius = np.array([[0.3, -1.0, 2.0, 0.5]]), np.array([[1e-2], [1e-3]])
    bounds = [(centre - radius, centre + radius)] * len(step.operands)
    slopes, offsets = relaxed(step, bounds).backward(np.tile(np.eye(4), (2, 1, 1)), None)
    gaps = sum(slopes) @ centre[0] + offsets - step.evaluate(*[centre] * len(bounds))
    assert (gaps <= 5 * radius**2).all()


@pytest.mark.parametrize("step", [*STEPS, Smooth((0,), 4, smooth_curves.Gelu())])
def test_the_forward_pass_gives_the_bound_and_its_gradient_in_alpha(step):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(len(step.operands), 3, 4))
    relaxation = relaxed(step, [(c - 0.5, c + 0.7) for c in centres]).take(np.array([2, 0]))
    points = centres[:, [2, 0], None] + rng.uniform(-0.5, 0.5, (len(centres), 2, 5, 4))
    rows = rng.normal(size=(2, 5, 4))

    def bound(alpha):
        slopes, offset = relaxation.backward(rows, alpha)
        return (points * slopes).sum(axis=(0, 3)) + offset

    alpha = None if relaxation.alpha is None else rng.random((2, 5, relaxation.alpha.shape[2]))
    value, gradient = relaxation.forward(rows, alpha, *points)
    np.testing.assert_allclose((rows * value).sum(axis=2), bound(alpha), atol=1e-10)
    if alpha is not None:
        move = 1e-6 * rng.normal(size=alpha.shape)
        change = bound(alpha + move) - bound(alpha)
        np.testing.assert_allclose((gradient * move).sum(axis=2), change, atol=1e-12)


def test_softmax_intervals_are_attained():
    lower, upper = np.array([[0.0, -1.0, 2.0]]), np.array([[1.0, 3.0, 2.5]])
    step = Rowwise((0,), 3, 3, "softmax")
    values = step.evaluate(np.array(list(itertools.product(*np.r_[lower, upper].T))))
    found = np.vstack(step_interval(step, ORIGIN, [(lower, upper)]))
    np.testing.assert_allclose(found, [values.min(axis=0), values.max(axis=0)], rtol=1e-12)


@pytest.mark.parametrize(
    "step", STEPS + [Smooth((0,), 4, c) for c, _ in CURVES.values() if c.domain == "x real"]
)
def test_infinite_operand_bounds_give_no_nan_and_still_enclose(step):
    lower = np.array([[-np.inf, -np.inf, 0.0, -1.0], [0.0, 0.0, 1.0, 2.0]])
    upper = np.array([[np.inf, 1.0, np.inf, 1.0], [0.0, np.inf, 2.0, 2.0]])
    bounds, rows = [(lower, upper)] * len(step.operands), np.r_[np.eye(4), -np.eye(4)]
    low, high = step_interval(step, ORIGIN, bounds)
    slopes, offsets = relaxed(step, bounds).backward(np.tile(rows, (2, 1, 1)), None)
    for far in (-50.0, 0.5, 50.0):
        point = np.clip(far, lower, upper)
        value = step.evaluate(*[point] * len(bounds))
        assert ((low <= value) & (value <= high)).all()
        assert (value @ rows.T <= (sum(slopes) @ point[..., None])[..., 0] + offsets).all()


def test_very_wide_rows_are_relaxed_to_their_intervals():
    step, centre = Rowwise((0,), 4000, 4000, "softmax"), np.linspace(-1, 1, 4000)[None]
    bounds = [(centre - 0.1, centre + 0.1)]
    (slopes,), offsets = relaxed(step, bounds).backward(np.eye(1, 4000)[None], None)
    assert not slopes.any()
    assert offsets[0, 0] == pytest.approx(step_interval(step, ORIGIN, bounds)[1][0, 0])


@pytest.mark.parametrize(
    ("name", "low"), [("log", 0.0), ("power 0.5", -1e-9), ("power -1", -1.0), ("power -1", 0.0)]
)
def test_leaving_the_domain_names_the_node_and_the_interval(name, low):
    bounds = [(np.array([[1.0, low]]), np.array([[2.0, 3.0]]))]
    with pytest.raises(InvalidBoundsError, match=rf"'unit'.*element 1.*\[{low:g}, 3\]"):
        step_interval(Smooth((0,), 2, CURVES[name][0]), ORIGIN, bounds)
