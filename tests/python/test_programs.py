"""The demo, the benchmarks, and the scripts."""

import json
import subprocess

import numpy as np
import pytest
import torch
from helpers import run_python

from benchmarks.accuracy import paths_for
from examples.street_scene import CLASSES, simulate
from scripts import check_isolation


def run(module, *arguments):
    return run_python("-m", module, *arguments)


@pytest.fixture(scope="module")
def points():
    return simulate(beams=8, steps=100)[0]


def test_the_street_has_every_class_and_follows_its_seed():
    points, labels = simulate(3, steps=600)
    assert set(labels.tolist()) == set(range(len(CLASSES)))
    assert abs(np.median(points[labels == CLASSES.index("road"), 2]) + 1.73) < 0.01
    assert np.array_equal(points, simulate(3, steps=600)[0])
    assert not np.array_equal(points[:99], simulate(4, steps=600)[0][:99])


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_verifies_trains_exports_and_segments(tmp_path, points, name):
    np.save(tmp_path / "scan.npy", np.vstack([points[:, :3], [np.nan] * 3]))
    result = run(
        "examples.demo", tmp_path / "scan.npy", "--device", name, "--steps", 2, "--out", tmp_path
    )
    voxels = len(np.unique(np.floor(points[:, :3].astype(float) / 0.05), axis=0))
    for expected in (
        f"Voxels: {voxels:,} at",
        "1 more are not finite",
        "Verified 13",
        "50 layers on " + paths_for(torch.device(name), torch.float16)[0],
        "(1 with no label)",
        "Labels: ",
    ):
        assert expected in result.stdout, result.stderr
    assert (tmp_path / "labelled.png").stat().st_size > 1000


def test_the_benchmarks_write_a_table_and_json(tmp_path, points):
    np.save(tmp_path / "scan.npy", points)
    report = tmp_path / "report.json"
    result = run("benchmarks", tmp_path, "--channels", 8, "--device", "cpu", "--json", report)
    assert "baseline_us" in result.stdout, result.stderr
    for suite in ("layers", "maps", "network"):
        (row,) = json.loads(report.read_text())[suite]
        assert (row["workload"], row["best_peer_us"]) == ("scan", None)
        assert {"voxact_us", "baseline_us", "floor_us"} <= row.keys()
    for suite in ("runtime", "minkowski", "sparseconvnet", "spconv", "shapes"):
        assert json.loads(report.read_text())[suite][0]["error"] < 1e-4
    for suite in ("gradients", "training"):
        (row,) = json.loads(report.read_text())[suite]
        assert {"voxact_us", "baseline_us", "error"} <= row.keys()


def test_the_isolation_check_sees_sorts_and_foreign_symbols(tmp_path):
    calls = [
        "thrust::sort_by_key(k);",
        "cub::DeviceRadixSort::SortPairs(",
        "#include <thrust/merge.h>",
        "std::stable_sort(a, b);",
        "cusparseXcsrsort(h);",
        "torch.unique(keys)",
        "a.argsort()",
        "a.coalesce()",
    ]
    assert check_isolation.sorts_in([*calls, "// not std::sort", "std::make_unique<T>()"]) == calls

    (tmp_path / "a.cpp").write_text(
        "namespace cub { void merge_all() {} } namespace c10 { int x; }"
    )
    subprocess.run(["c++", "-shared", "-fPIC", "a.cpp", "-o", "a.so"], cwd=tmp_path, check=True)
    assert set(check_isolation.faults_in(tmp_path / "a.so")) == {
        "holds cub::merge_all()",
        "exports cub::merge_all()",
        "exports c10::x",
    }
