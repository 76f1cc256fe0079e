"""What MinkowskiEngine itself returned; see tests/conformance."""

import pytest

import voxact.minkowski as ME
from tests.conformance import run

SUITE = run.find_suite("minkowski")
CASES = run.load_cases(SUITE)
EXPECTED = run.load_expected(SUITE / "expected.npz")


def test_every_recorded_case_runs():
    assert len(CASES) == 86
    assert CASES.keys() == EXPECTED.keys()


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CASES)
def test_case(name, place):
    assert run.compare_case(run.run_case(CASES[name][1], ME, place), EXPECTED[name]) == []
