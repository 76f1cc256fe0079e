"""Scores and features, voxel sizes per axis, time, and the command's use of memory."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from command_helpers import COMMAND, assert_best, run
from export_helpers import shaken

import voxact
from voxact import nn


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(model, size=0.5, axes=3, **options):
    """Saves scan.npy, whose first 6 points are NaN. Returns the model's result for each point."""
    points = 3 * torch.randn(600, axes).double()
    voxels = voxact.voxelize(points[6:], size)
    x = voxact.SparseTensor(voxels.reduce(points[6:, 2:3]), voxels.coordinate_map)
    voxact.export(model := shaken(model), x, "m", voxel_size=size, fields=["z"], **options)
    points[:6] = torch.nan
    np.save("scan.npy", points.numpy())
    return torch.cat(
        [points[:6, :1].expand(6, model(x).features.shape[1]), model(x).features[voxels.inverse()]]
    ).detach()


def assert_holds(name, expected, **tolerances):
    torch.testing.assert_close(
        torch.from_numpy(np.load(name)), expected, equal_nan=True, **tolerances
    )


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("channels", [1, 32])
def test_scores_are_the_models_result_for_each_point(channels, name):
    expected, line = (
        export(nn.Conv(1, channels)),
        f"run m scan.npy -o out.npy --scores --device {name}",
    )
    said = run(line)
    assert "(6 with no scores)" in said
    assert "names no classes" not in said
    assert_holds("out.npy", expected)
    run(f"{line} --dtype float16")
    assert_holds("out.npy", expected.float(), atol=0.05, rtol=0.01)


def test_labels_from_a_model_with_no_classes_come_with_a_notice():
    expected = export(nn.Conv(1, 32))
    assert "If they are features, write them with --scores" in run("run m scan.npy -o out.npy")
    assert_best(np.load("out.npy")[6:], expected[6:])
    export(nn.Conv(1, 2), classes=["a", "b"])
    assert "--scores" not in run("run m scan.npy -o out.npy")


@pytest.mark.parametrize(
    ("options", "scores", "others"),
    [
        ("-o a.ply --scores", "a.npy", "a.ply"),
        ("-o a.npy --scores b.npy", "b.npy", "a.npy"),
        ("--scores b.npy --preview", "b.npy", "b.png"),
        ("--scores -o a", "a/scan.npy", ""),
        ("--scores -o a --format label", "a/scan.npy", "a/scan.label"),
    ],
)
def test_where_the_scores_go(options, scores, others):
    expected = export(nn.Conv(1, 3))
    run(f"run m scan.npy {options}")
    assert_holds(scores, expected)
    files = {str(file) for file in Path().rglob("*") if file.is_file()}
    assert files == {"m", "scan.npy", scores, *others.split()}


def test_scores_never_replace_a_cloud():
    export(nn.Conv(1, 3))
    Path("b.npy").write_bytes(data := Path("scan.npy").read_bytes())
    assert "or no value after the clouds" in run("run m --scores b.npy scan.npy -o out --force", 1)
    assert "would overwrite an input" in run("run m scan.npy -o scan.ply --scores --force", 1)
    assert "--out is required" in run("run m scan.npy --scores", 2)
    assert Path("b.npy").read_bytes() == Path("scan.npy").read_bytes() == data


@pytest.mark.parametrize("size", [[0.5, 1, 4], 0.7, [1, 1, 2, 0.25]], ids=str)
def test_each_axis_has_its_size_and_the_fourth_is_time(size):
    axes = 3 if size == [0.5, 1, 4] else 4
    expected = export(nn.Conv(1, 3, dimension=axes), size, axes)
    facts = json.loads(run("info m --json"))
    assert (facts["voxel_size"], facts["halo"]) == (size, [1] * axes)
    run(f"run m scan.npy -o out.npy --scores --fields {','.join('xyzt'[:axes])}")
    assert_holds("out.npy", expected)


def test_time_is_found_by_its_name():
    expected = export(nn.Conv(1, 3, dimension=4), [1, 1, 1, 0.5], 4)
    assert "fourth axis is time" in run("run m scan.npy -o out.npy", status=1)
    table = np.insert(np.load("scan.npy"), 3, 7, axis=1) + np.array([0, 0, 0, 0, 2**33])
    np.savetxt("scan.csv", table, delimiter=",", header="x,y,z,intensity,GPS time", comments="")
    run("run m scan.csv -o out.npy --scores")
    assert_holds("out.npy", expected)


@pytest.mark.parametrize(
    ("size", "message"),
    [([1, 1], "2 sizes, but the model has 3 axes"), ([1, 0, 1], "positive"), ([], "positive")],
)
def test_export_refuses_sizes_that_do_not_fit(size, message):
    x = voxact.SparseTensor(torch.ones(50, 1), torch.randint(4, (50, 4)))
    with pytest.raises(ValueError, match=message):
        voxact.export(nn.Conv(1, 2).eval(), x, "m", voxel_size=size)


def test_check_takes_a_size_for_each_axis():
    Path("a.xyz").write_text("0 0 0\n0 0 3\n1.5 0 0")
    assert "in 2 voxels of 1,1,4" in run("check a.xyz --voxel-size 1,1,4")
    assert "one size or three" in run("check a.xyz --voxel-size 1,1", status=1)


def peak_memory(line):
    """In bytes. A child's peak begins at its parent's size, so a small Python starts it."""
    script = (
        "import os,sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2][2])"
    )
    said = subprocess.check_output(
        [sys.executable, "-S", "-c", script, COMMAND, *line.split()], text=True
    )
    return said, 1024 * int(said.split()[-1])


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer has memory of its own")
def test_a_file_larger_than_the_budget_is_streamed_in_and_out():
    export(nn.Conv(1, 2), size=0.02)
    points = np.random.default_rng(0).random((400_000, 36)) * np.array([20, 20, *[0.02] * 34])
    np.save("big.npy", points)
    said, peak = peak_memory(
        "run m big.npy -o out.ply --scores --memory 64M --device cpu --threads 2"
    )
    assert "tiles whose halos add" in said
    assert peak < 64 << 20 < min(Path(name).stat().st_size for name in ("big.npy", "out.ply"))
    assert "tiles" not in run("run m big.npy --scores whole.npy --device cpu")
    assert Path("out.npy").read_bytes() == Path("whole.npy").read_bytes()


@pytest.mark.parametrize("size", ["2", "2X", "-1G", "1e30G"])
def test_a_malformed_size_is_wrong_usage(size):
    assert "--memory" in run(f"run m scan.npy -o out.npy --memory={size}", status=2)


def test_only_a_terminal_gets_a_progress_bar():
    export(nn.Conv(1, 2), classes=["a", "b"])
    line = "run m scan.npy -o out.npy --device cpu --memory 1.5GB"
    assert "%" not in run(line)
    screen, terminal = pty.openpty()
    subprocess.run([COMMAND, *line.split()], stderr=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert "labelling [####################] 100% of" in shown
    assert shown.endswith("\r\x1b[K")


def test_survey_is_handed_to_python():
    Path("python3").write_text('#!/bin/sh\necho "$@"')
    Path("python3").chmod(0o755)
    assert run("survey --help a", env={"PATH": "."}) == "-m voxact.survey --help a\n"
    assert "needs python3" in run("survey", status=1, env={"PATH": "absent"})
