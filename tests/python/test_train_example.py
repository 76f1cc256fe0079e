"""The training example, alone and under torchrun, and the labelled scans that it reads."""

import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import run_python

from examples import train
from examples.labelled_scans import read_scan
from examples.street_scene import simulate


@pytest.fixture
def options(tmp_path):
    for seed in range(3):
        points, classes = simulate(seed, beams=16, steps=200)
        np.save(tmp_path / f"{seed}_points.npy", points)
        np.save(tmp_path / f"{seed}_labels.npy", classes[:, None].astype("i4") + 1)
    first, *others = sorted(tmp_path.glob("*_points.npy"))
    small = [
        "--device",
        "cpu",
        "--steps",
        "40",
        "--width",
        "4",
        "--voxel-size",
        "0.5",
        "--learning-rate",
        "0.03",
    ]
    return "--train", *others, "--score", first, *small


def scores(result):
    """Each reported accuracy, with that of always answering one class."""
    found = re.findall(r"([\d.]+)% of .* would score ([\d.]+)%", result.stdout)
    assert found, result.stderr
    return [(float(reached), float(trivial)) for reached, trivial in found]


def test_it_learns_as_the_baseline_does(options):
    result = run_python("-m", "benchmarks.learning", *options)
    (ours, trivial), (plain, _) = scores(result)
    assert "40/40" in result.stderr
    assert ours > trivial + 15
    assert abs(ours - plain) < 5


@pytest.mark.filterwarnings("error:accelerate runs")
def test_it_learns_as_well_accelerated_as_eagerly(options, monkeypatch, capsys):
    for more in ([], ["--eager"]):
        monkeypatch.setattr("sys.argv", ["train", *map(str, options), *more])
        train.main()
    printed = capsys.readouterr()
    (fast, trivial), (eager, _) = scores(SimpleNamespace(stdout=printed.out, stderr=printed.err))
    assert fast > trivial + 15
    assert abs(fast - eager) < 3


def test_it_learns_under_torchrun_and_saves_its_model(options, tmp_path):
    launcher = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    result = run_python(
        *launcher.split(),
        *("-m", "examples.train", *options, "--save", tmp_path / "model.pt"),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    ((reached, trivial),) = scores(result)
    assert "2 x CPU" in result.stdout
    assert reached > trivial + 15
    assert torch.load(tmp_path / "model.pt")["head.weight"].shape == (1, 8, 8)


def test_semantic_kitti_labels_are_found_and_mapped(tmp_path):
    for folder in ("velodyne", "labels"):
        (tmp_path / folder).mkdir()
    points = np.zeros((4, 4), "<f4")
    points[3, 0] = np.nan
    points.tofile(cloud := tmp_path / "velodyne/0.bin")
    np.array([252 + (9 << 16), 99, 81, 40], "<u4").tofile(tmp_path / "labels/0.label")
    assert read_scan(cloud).labels.tolist() == [1, 0, 19]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "has no labels beside it"),
        (np.ones(2, int), "3 points but 2 labels"),
        (np.array([1, -1, 2]), "whole numbers from 0"),
        (np.ones(3), "whole numbers from 0"),
        (np.zeros(3, int), "no finite point with a label"),
        (np.array([10, 7, 10], "<u4").tobytes(), "holds label 7"),
        (b"short", "not a whole number of 32-bit labels"),
    ],
)
def test_labels_that_do_not_fit_are_named(tmp_path, labels, message):
    np.save(tmp_path / "a.npy", np.zeros((3, 3)))
    if isinstance(labels, bytes):
        (tmp_path / "a.label").write_bytes(labels)
    elif labels is not None:
        np.save(tmp_path / "a_labels.npy", labels)
    with pytest.raises(ValueError, match=message):
        read_scan(tmp_path / "a.npy")
