"""What the libraries that the dialects replace returned; see tests/conformance."""

import importlib

import pytest

from tests.conformance import run

COUNTS = {"minkowski": 86, "sparseconvnet": 54, "spconv": 70, "flex_gemm": 8}
# Where a module is not named as its suite is.
MODULES = {"spconv": "spconv.pytorch", "flex_gemm": "flex_gemm.ops"}
CASES = {suite: run.load_cases(run.find_suite(suite)) for suite in COUNTS}
EXPECTED = {suite: run.load_expected(run.find_suite(suite) / "expected.npz") for suite in COUNTS}


@pytest.mark.parametrize("suite", COUNTS)
def test_every_recorded_case_runs(suite):
    assert len(CASES[suite]) == COUNTS[suite]
    assert CASES[suite].keys() == EXPECTED[suite].keys()


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("suite", "name"), [(s, name) for s in COUNTS for name in CASES[s]])
def test_case(suite, name, place):
    module = importlib.import_module(f"voxact.{MODULES.get(suite, suite)}")
    found = run.run_case(CASES[suite][name][1], module, place)
    assert run.compare_case(found, EXPECTED[suite][name]) == []
