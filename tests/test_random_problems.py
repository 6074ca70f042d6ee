"""A seeded sample of hard random problems, against a convex solver."""

import pytest

pytest.importorskip("cvxpy", reason="needs cvxpy, which cannot be installed on Python 3.15")

from random_problems import GROUP_KINDS, KINDS, draw, verdict

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", KINDS[::5] + GROUP_KINDS[1::4], ids="-".join)
def test_defaults_reach_the_optimum_or_find_that_there_is_none(kind):
    assert {verdict(draw(*kind, "float64", seed), "float64") for seed in range(10)} <= {"converged", "no minimiser"}


@pytest.mark.parametrize(
    "problem",
    [
        *(("Poisson", "L2", "broad", "float64", seed) for seed in (0, 1, 12)),  # equal rows, and a weak ridge
        ("Squared", "L2", "broad", "float64", 10),
        ("Squared", "None", "broad", "float32", 21),  # rounding in one entry of the dual point
        ("SquaredHinge", "None", "broad", "float64", 26),  # rows on the margin, to within rounding
        ("SquaredHinge", "L2", "broad", "float64", 7),
    ],
)
def test_broad_problems_with_equal_rows_converge(problem):
    assert verdict(draw(*problem), problem[3]) == "converged"


@pytest.mark.parametrize(
    "problem",
    [
        ("Logistic", "None", "tall", "float64", 70),  # nearly collinear columns dwarf the one that runs off
        ("Logistic", "None", "tall", "float64", 91),  # and two others are equal
        ("Logistic", "None", "tall", "float64", 88),  # the coefficient that runs off still has the other sign
        ("Poisson", "None", "wide", "float32", 15),
    ],
)
def test_one_separated_row_is_found_among_other_troubles(problem):
    assert verdict(draw(*problem), problem[3]) == "no minimiser"


@pytest.mark.parametrize("seed", [100, 135])
def test_a_ridge_below_rounding_still_counts_far_out_along_a_flat_direction(seed):
    assert verdict(draw("Huber", "L2", "wide", "float32", seed), "float32") == "converged"


def test_a_group_of_columns_in_very_unequal_units_enters_in_float32():
    assert {verdict(draw("Squared", "Group", "tall", "float32", seed), "float32") for seed in range(20)} == {
        "converged"
    }


@pytest.mark.parametrize("way", ["path", "afar"])
@pytest.mark.parametrize("kind", [("Hinge", "L1", "tall"), ("Huber", "L2", "tall")], ids="-".join)
def test_a_warm_start_ends_where_a_cold_one_would(kind, way):
    assert {verdict(draw(*kind, "float32", seed), "float32", way) for seed in range(16)} == {"converged"}
