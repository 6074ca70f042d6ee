"""The families against scipy's distributions, mpmath, statsmodels and sample moments."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxerm import families, losses
from jaxerm.families import (
    Bernoulli,
    Binomial,
    Categorical,
    Gamma,
    Gaussian,
    InverseGaussian,
    NaturalExponential,
    NegativeBinomial,
    Poisson,
    Tweedie,
)

MEAN = np.array([0.05, 0.3, 0.5, 0.6, 0.8, 0.95])
Y = np.array([1.0, 0.01, 0.5, 0.25, 0.02, 0.9])
LINKS = {
    "identity": lambda mean: mean,
    "log": np.log,
    "inverse": lambda mean: 1 / mean,
    "inverse_squared": lambda mean: mean**-2,
    "sqrt": np.sqrt,
    "logit": special.logit,
    "probit": special.ndtri,
    "cloglog": lambda mean: np.log(-np.log1p(-mean)),
}
KINDS = [
    (Gaussian, (), sm.families.Gaussian()),
    (Binomial, (), sm.families.Binomial()),
    (Poisson, (), sm.families.Poisson()),
    (Gamma, (), sm.families.Gamma()),
    (InverseGaussian, (), sm.families.InverseGaussian()),
    (NegativeBinomial, (2.5,), sm.families.NegativeBinomial(alpha=0.4)),
    (Tweedie, (1.4,), sm.families.Tweedie(var_power=1.4)),
]
PAIRS = [(kind(*args, link=link), link, peer) for kind, args, peer in KINDS for link in kind.links]


@jax.jit
def evaluate(family, score, y):
    return family(score, y), family.excess(score, y), family.slope(score, y), family.curvature(score, y)


@jax.jit
def describe(family, score, y):
    moments = family.mean(score), family.variance(score), family.expected_curvature(score)
    return jnp.stack([*evaluate(family, score, y), *moments, family.newton_curvature(score, y)])


@pytest.mark.parametrize("family, link, peer", PAIRS, ids=[repr(pair[0]) for pair in PAIRS])
def test_every_link_matches_statsmodels_and_finite_differences(family, link, peer):
    mean, y = (grid.ravel() for grid in np.meshgrid(MEAN, Y))
    score = LINKS[link](mean)
    step = 1e-6 * np.abs(score) + 1e-7
    (below, at, above) = (np.asarray(describe(family, score + k * step, y)) for k in (-1, 0, 1))
    value, excess, slope, curvature, found_mean, variance, expected, newton = at
    change = (above - below) / (2 * step)

    assert_allclose(found_mean, mean, rtol=1e-13)
    assert_allclose(variance, peer.variance(mean), rtol=1e-13)
    assert_allclose(2 * excess, peer.resid_dev(y, mean) ** 2, rtol=1e-11, atol=1e-14)
    assert_allclose(np.ptp((value - excess).reshape(6, 6), axis=1), 0, atol=1e-12)
    assert_allclose([change[0], change[1], change[2]], [slope, slope, curvature], rtol=1e-6, atol=1e-6)
    assert_allclose(expected, change[4] ** 2 / variance, rtol=1e-6)
    assert_allclose(newton, curvature if family.convex else expected, atol=1e-13)
    assert np.isnan(describe(family, np.nan * score, y)[:2]).all()

    # A wider range shows every loss that is not convex to be so.
    scales = [(1, 1)] if family.below_one else [(1, 1e-3), (1, 1e3), (100, 100)]
    lowest = min(np.min(describe(family, LINKS[link](a * mean), b * y)[3]) for a, b in scales)
    assert family.convex == (lowest > -1e-12)


@mp.workdps(360)
def exact_derivatives(chances, score, y):
    def loss(score):
        wrong, right = chances(score)[:: 1 if y else -1]
        return -mp.log1p(-wrong) if wrong < 0.5 else -mp.log(right)

    step = mp.mpf(10) ** -12
    below, at, above = (loss(score + k * step) for k in (-1, 0, 1))
    return [at, (above - below) / (2 * step), (above - 2 * at + below) / step**2]


TAILS = {  # how far to go, and the chances of 0 and of 1
    "logit": (700, lambda s: (mp.sigmoid(-s), mp.sigmoid(s))),
    "probit": (40, lambda s: (mp.ncdf(-s), mp.ncdf(s))),
    "cloglog": (80, lambda s: (mp.exp(-mp.exp(s)), -mp.expm1(-mp.exp(s)))),
}


@pytest.mark.parametrize("link", TAILS)
def test_binary_links_keep_their_digits_in_the_tails(link):
    far, chances = TAILS[link]
    sizes = [0, 0.5, 1.375, 1.5, 2.875, 3.125, 6.875, 7.125, 12, 30, far]
    score, y = np.array([(sign * size, y) for size in sizes for sign in (1, -1) for y in (0, 1)]).T
    exact = np.array([exact_derivatives(chances, *row) for row in zip(score, y, strict=True)], float).T
    # Rounding the argument of exp(-score^2 / 2) or exp(-exp(score)) alone costs up to log(1 / tiny) roundings.
    for dtype, x64 in [(np.float64, True), (np.float32, False)]:
        with jax.enable_x64(x64):
            value, _, slope, curvature = map(
                np.asarray, evaluate(Bernoulli(link), score.astype(dtype), y.astype(dtype))
            )
        info = np.finfo(dtype)
        assert_allclose([value, slope, curvature], exact, rtol=-2 * np.log(info.tiny) * info.eps, atol=1e6 * info.tiny)


@pytest.mark.parametrize(
    "family, score, y",
    [
        (Bernoulli(), [-700, 0, 700], [0, 1]),
        (Bernoulli("probit"), [-40, 0, 40], [0, 1]),
        (Bernoulli("cloglog"), [-700, 0, 40], [0, 1]),
        (Poisson("sqrt"), [-1, 0, 1], [0, 3]),
        (NegativeBinomial(1.0), [-700, 0, 700], [0, 3]),
        (Tweedie(1.9), [-700, 0, 40], [0]),
        (Tweedie(2.0), [-40, 0, 40], [3]),
    ],
    ids=repr,
)
def test_slopes_have_two_more_finite_derivatives_in_everything(family, score, y):
    settings, structure = jax.tree.flatten(family)

    def total(point):
        family = structure.unflatten(list(point[2:]))
        return family.slope(point[0], point[1]) + family.curvature(point[0], point[1])

    points = np.array([(*pair, *settings) for pair in itertools.product(score, y)], np.float32)
    with jax.enable_x64(False):
        assert np.isfinite(jax.jit(jax.vmap(jax.hessian(total)))(points)).all()


@pytest.mark.parametrize("family", [Binomial(), Poisson(), NegativeBinomial(1.0), Tweedie(1.5)], ids=repr)
def test_derivatives_are_right_where_score_and_y_are_zero(family):
    slope = lambda point: jax.tree.map(lambda leaf: leaf + point[2], family).slope(point[0], point[1])
    gradient, steps = jax.jit(jax.value_and_grad(slope)), 1e-6 * np.eye(3)
    changes = [(gradient(step)[0] - gradient(-step)[0]) / 2e-6 for step in steps]
    assert_allclose(gradient(np.zeros(3))[1], changes, atol=1e-9)


@pytest.mark.parametrize(
    "family, outside",
    [
        (Poisson("identity"), [-1, 0]),
        (Poisson("sqrt"), [-1, 0]),
        (Gamma("inverse"), [-1, 0]),
        (InverseGaussian("inverse_squared"), [-1, 0]),
        (Gaussian("sqrt"), [-1, -2]),
        (Binomial("log"), [0, 1e3]),
        (Binomial("identity"), [-0.1, 1.1]),
        (Poisson(jnp.sqrt), [-1, 0]),
        (NaturalExponential(lambda s: -jnp.log(-s)), [0, 1]),
        (NaturalExponential(jnp.exp, domain=(2, 3)), [2, 4]),
        (NaturalExponential(jnp.exp, domain=lambda s: s < 0), [0, 1]),
    ],
    ids=repr,
)
def test_outside_the_domain_the_loss_is_infinite_and_flat(family, outside):
    value, excess, slope, curvature = evaluate(family, np.array(outside, float), np.full(2, 0.5))
    assert_allclose([value, excess, slope, curvature], np.repeat([[np.inf], [np.inf], [0], [0]], 2, axis=1))


def test_cloglog_is_flat_where_its_rate_overflows():
    assert evaluate(Bernoulli("cloglog"), 800.0, 1.0) == (0, 0, 0, 0)


def test_a_mean_may_round_to_the_edge_where_y_is_on_it():
    value, *_ = evaluate(Bernoulli(jax.nn.sigmoid), np.array([50.0, 50.0]), np.array([1.0, 0.0]))
    assert value.tolist() == [0, np.inf]
    assert evaluate(Poisson("identity"), 0.0, 0.0) == (0, 0, 1, 0)


@pytest.mark.parametrize(
    "family, y",
    [
        (Poisson(), 1e6),
        (Gamma(), 1e6),
        (InverseGaussian(), 1e6),
        (NegativeBinomial(1e3), 1e6),
        (Tweedie(1.5), 1e6),
        (Binomial(), 0.3),
    ],
    ids=repr,
)
def test_float32_resolves_a_small_deviance(family, y):
    score, y = np.float32(LINKS[family.links[0]](y) + 1e-3), np.float32(y)
    with jax.enable_x64(False):
        excess = float(jax.jit(family.excess)(score, y))
    # One rounding of a score near 14 is 1e-3 of the distance to the best score, and the excess is quadratic in that.
    assert_allclose(excess, jax.jit(family.excess)(np.float64(score), np.float64(y)), rtol=2e-3)


@pytest.mark.parametrize("power, limit", [(1.0, Poisson()), (2.0, Gamma()), (3.0, InverseGaussian())], ids=repr)
def test_tweedie_passes_smoothly_through_the_named_families(power, limit):
    score = np.log(MEAN)
    for near in (power, power + 1e-12):
        assert_allclose(evaluate(Tweedie(near), score, Y)[1:], evaluate(limit, score, Y)[1:], rtol=1e-10, atol=1e-14)
    assert_allclose(log_prob(Tweedie(power), score, Y, 1.0), jax.jit(limit.log_prob)(score, Y), rtol=1e-13)
    change = (np.array(evaluate(Tweedie(power + 1e-6), score, Y)) - evaluate(Tweedie(power - 1e-6), score, Y)) / 2e-6
    assert_allclose(jax.jacfwd(lambda p: evaluate(Tweedie(p), score, Y))(power), change, rtol=1e-7, atol=1e-8)


def test_tweedie_promises_convexity_only_for_powers_it_has_seen():
    assert [Tweedie(power).convex for power in (1, 1.5, 2, 2.5)] == [True, True, True, False]
    assert not jax.jit(lambda power: Tweedie(power).convex)(1.5)
    assert not all(condition.holds for condition in jax.tree.map(lambda p: p + 1, Tweedie(1.5)).conditions())


@jax.jit
def log_prob(family, score, y, dispersion):
    return family.log_prob(score, y, dispersion)


COUNTS, RATES = np.array([0, 1, 2, 13, 700, -1.0]), np.array([0.3, 2, 2, 9, 720, 1])


@pytest.mark.parametrize(
    "family, score, y, options, expected",
    [
        (Gaussian(), MEAN, Y, {"dispersion": 4.0}, stats.norm.logpdf(Y, MEAN, 2)),
        (Bernoulli("identity"), MEAN, COUNTS, {}, stats.bernoulli.logpmf(COUNTS, MEAN)),
        (Binomial("identity"), MEAN, COUNTS / 700, {"trials": 700}, stats.binom.logpmf(COUNTS, 700, MEAN)),
        (Poisson(), np.log(RATES), COUNTS, {}, stats.poisson.logpmf(COUNTS, RATES)),
        (Gamma(), np.log(RATES), COUNTS, {"dispersion": 0.5}, stats.gamma.logpdf(COUNTS, 2, scale=RATES / 2)),
        (InverseGaussian(), np.log(MEAN), Y, {"dispersion": 0.5}, stats.invgauss.logpdf(Y, MEAN / 2, scale=2)),
        (NegativeBinomial(2.5), np.log(RATES), COUNTS, {}, stats.nbinom.logpmf(COUNTS, 2.5, 2.5 / (2.5 + RATES))),
        (NaturalExponential(lambda s: s**2 / 2, jax.scipy.stats.norm.logpdf), MEAN, Y, {}, stats.norm.logpdf(Y, MEAN)),
    ],
)
def test_log_prob_matches_scipy(family, score, y, options, expected):
    assert_allclose(jax.jit(lambda: family.log_prob(score, y, **options))(), expected, rtol=1e-11)


@pytest.mark.parametrize("power, dispersion", [(1.05, 0.3), (1.5, 2.0), (1.5, 0.01), (1.95, 0.5)])
def test_tweedie_density_is_a_poisson_mixture_of_gammas(power, dispersion):
    y, count = np.abs(COUNTS), np.arange(1, 20000)[:, None]
    rate, shape = RATES ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    terms = stats.poisson.logpmf(count, rate) + stats.gamma.logpdf(y, count * shape, scale=RATES / (rate * shape))
    expected = np.where(y == 0, -rate, special.logsumexp(terms, axis=0))
    assert_allclose(log_prob(Tweedie(power), np.log(RATES), y, dispersion), expected, rtol=1e-10)


@pytest.mark.parametrize(
    "family, score, options, dispersion",
    [
        (Gaussian(), 1.0, {"dispersion": 4.0}, 4.0),
        (Bernoulli(), 1.0, {}, 1.0),
        (Binomial(), 1.0, {"trials": 49}, 1 / 49),
        (Poisson(), 25.0, {}, 1.0),
        (Gamma(), 1.0, {"dispersion": 0.5}, 0.5),
        (InverseGaussian(), 1.0, {"dispersion": 0.5}, 0.5),
        (NegativeBinomial(2.5), 1.0, {}, 1.0),
        (Tweedie(1.3), 1.0, {"dispersion": 2.0}, 2.0),
    ],
    ids=repr,
)
def test_samples_have_the_stated_mean_and_variance(family, score, options, dispersion):
    draws = np.asarray(jax.jit(lambda key: family.sample(key, jnp.full(10000, score), **options))(jax.random.key(0)))
    errors = draws - float(family.mean(score))
    for surprise in (errors, errors**2 - dispersion * float(family.variance(score))):
        assert abs(surprise.mean()) < 4 * stats.sem(surprise)


@pytest.mark.parametrize(
    "family",
    [
        Binomial("probit"),
        Binomial("cloglog"),
        Poisson(),
        Poisson("identity"),
        Gaussian("log"),
        Binomial(lambda s: 0.5 + jnp.arctan(s) / jnp.pi),
        Poisson(lambda s: 1 / s),
        NaturalExponential(jax.nn.softplus),
        NaturalExponential(lambda s: -jnp.log(1 - s), domain=(None, 1)),
    ],
    ids=repr,
)
def test_start_fits_the_mean_and_stays_inside_at_the_edge(family):
    y, weights = np.stack([Y, 1e-3 * Y, 0 * Y, Y**0], axis=1), np.arange(6)[:, None] / 15

    @jax.jit
    def begin(family):
        start = family.start(y, weights)
        return start, family.mean(start), family(start, y[1])

    start, mean, value = begin(family)
    assert_allclose(mean[:2], (weights * y).sum(axis=0)[:2], rtol=1e-10)
    assert np.isfinite([start, value]).all()


@pytest.mark.parametrize(
    "family, twin",
    [
        (NaturalExponential(jnp.exp), Poisson()),
        (Gamma(jnp.exp), Gamma()),
        (Gaussian(), losses.Squared()),
    ],
    ids=repr,
)
def test_two_ways_to_write_one_loss_agree(family, twin):
    found, expected = (np.array(evaluate(loss, np.log(MEAN), Y))[[0, 2, 3]] for loss in (family, twin))
    assert_allclose(found, expected, atol=1e-14)


def test_bernoulli_is_logistic_and_categorical_on_two_classes():
    score, bits = np.array([-50.0, -1.0, 0.0, 2.0, 50.0, 50.0]), np.array([0, 1, 1, 0, 1, 0])
    value, _, slope, _ = expected = evaluate(Bernoulli(), score, bits)
    assert_allclose(evaluate(losses.Logistic(), score, 2 * bits - 1), expected, rtol=1e-15)
    found = describe_rows(np.stack([0 * score, score], axis=1), bits)
    assert_allclose([found[0], found[1][:, 1], found[2][:, 1]], [value, slope, expected[3]], rtol=1e-14)


@jax.jit
def describe_rows(score, y):
    return Categorical()(score, y), Categorical().slope(score, y), Categorical().variance(score)


def test_categorical_is_the_softmax_with_a_rank_one_coupling():
    family, score, y = Categorical(), np.array([0.0, 0.0, -2.0]), np.array(1)
    value, slope, hessian = jax.jit(lambda s: (family(s, y), jax.grad(family)(s, y), jax.hessian(family)(s, y)))(score)
    coupling = np.asarray(family.coupling(score, y))
    assert_allclose([value, -family.log_prob(score, y)], -special.log_softmax(score)[1])
    assert_allclose(family.slope(score, y), slope)
    assert_allclose(np.diag(family.curvature(score, y)) - np.outer(coupling, coupling), hessian)
    assert np.isnan(family(score, np.array(3)))


def test_categorical_starts_and_samples_at_the_shares_of_its_classes():
    family, shares = Categorical(), np.array([0.5, 0.3, 0.2])
    start = jax.jit(family.start)(np.eye(3), shares[:, None])
    draws = jax.jit(family.sample)(jax.random.key(0), np.tile(start, (10000, 1)))
    assert_allclose(special.softmax(start), shares)
    assert stats.chisquare(np.bincount(draws), 10000 * shares).pvalue > 1e-3


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: Poisson(link="logit"), "link='logit' is not a link for Poisson"),
        (lambda: Gamma(link=3), "not a link for Gamma"),
        (lambda: Categorical(link="probit"), "not a link for Categorical"),
        (lambda: Poisson().log_prob(0.0, 1.0, dispersion=2.0), "fixed at 1"),
        (lambda: Gamma().log_prob(0.0, 1.0, dispersion=0.0), "above 0"),
        (lambda: Tweedie(2.5).log_prob(0.0, 1.0), "only for a power from 1 to 2"),
        (lambda: NaturalExponential(jnp.exp).log_prob(0.0, 1.0), "base measure"),
        (lambda: NaturalExponential(jnp.exp).deviance(0.0, 1.0), "no deviance"),
        (lambda: NaturalExponential(jnp.exp).sample(None, 0.0), "cannot sample"),
        (lambda: NaturalExponential(jnp.exp, domain=0), "must be a pair"),
    ],
)
def test_what_cannot_be_given_says_so(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize(
    "family, holds",
    [
        (Poisson(), [0, 1, 1, 1, 1]),
        (Gamma(), [0, 0, 1, 1, 1]),
        (Bernoulli(), [0, 1, 0, 1, 0]),
        (Binomial(), [0, 1, 1, 1, 0]),
        (Tweedie(1.5), [0, 1, 1, 1, 1]),
        (Tweedie(2.0), [0, 0, 1, 1, 1]),
    ],
    ids=repr,
)
def test_the_range_of_y_is_checked_in_numpy(family, holds):
    (condition,) = family.target_conditions(np.array([-1, 0, 0.5, 1, 2]))
    assert isinstance(condition.holds, np.ndarray)
    assert condition.holds.tolist() == holds
    assert type(family).__name__ in condition.requirement


@pytest.mark.parametrize(
    "call", ["Gamma()", "Gamma(link='inverse')", "Tweedie(power=1.5, link='sqrt')", "Categorical()"]
)
def test_a_family_prints_as_it_was_called(call):
    assert repr(jax.tree.map(lambda leaf: leaf, eval(call, vars(families)))) == call
