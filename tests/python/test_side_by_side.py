"""The side-by-side benchmark, with stand-ins for its peers."""

import json

import numpy as np
import pytest
import torch

from benchmarks import baseline
from benchmarks.side_by_side import __main__ as program
from benchmarks.side_by_side import spconv_network, suites
from benchmarks.side_by_side.table import tables
from benchmarks.side_by_side.voxact_engine import Voxact
from benchmarks.timing import Timing


class Absent(Voxact):
    package = "no_such_engine"


class Unloadable(Voxact):
    def __init__(self):
        raise ImportError("a library is missing")


class Mirrored(Voxact):
    """Takes the offsets in the opposite order."""

    def layer(self, features, weight, coordinates):
        return super().layer(features, weight.flip(0), coordinates)

    def pairs(self, built):
        return super().pairs(built)[::-1]

    def network(self, model, coordinates):
        network = super().network(model, coordinates)
        weight = network.model.stem[1].conv.weight
        weight.data = weight.data.flip(0)
        return network


class Interrupted(Voxact):
    def layer(self, features, weight, coordinates):
        raise KeyboardInterrupt


@pytest.fixture
def coordinates():
    rows = np.random.default_rng(0).integers([0, -9, -9, 0], [2, 9, 9, 3], (400, 4))
    return np.unique(rows, axis=0).astype(np.int32)


@pytest.fixture
def run(tmp_path, monkeypatch, coordinates):
    np.save(tmp_path / "cloud.npy", coordinates)
    monkeypatch.setattr(suites, "measure", lambda *_: Timing(1.0, {}))

    def run(*words, **peers):
        monkeypatch.setattr(program, "PEERS", peers)
        monkeypatch.setattr(program, "ENGINES", {"voxact": Voxact, **peers})
        report = tmp_path / "report.json"
        program.main(
            [str(tmp_path), "--device", "cpu", "--channels", "8", "--json", str(report), *words]
        )
        return json.loads(report.read_text())

    return run


@pytest.mark.parametrize("suite", program.SUITES)
def test_a_wrong_result_is_recorded_and_not_timed(run, suite):
    ours, wrong = run("--suites", suite, wrong=Mirrored)[suite]
    assert "us" in ours, ours
    assert "us" not in wrong
    assert wrong["failure"].startswith("AssertionError")


def test_engines_that_are_absent_or_do_not_load_are_listed(run):
    report = run("--suites", "maps", absent=Absent, unloadable=Unloadable)
    assert report["engines"]["absent"] == {"failure": "not installed"}
    assert report["engines"]["unloadable"] == {"failure": "ImportError: a library is missing"}
    assert [cell["engine"] for cell in report["maps"]] == ["voxact"]


def test_a_run_that_is_cut_off_leaves_its_finished_cells(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run("--suites", "layers", interrupted=Interrupted)
    (cell,) = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert cell["error"] <= cell["bound"]


def test_the_ratio_is_to_the_fastest_peer_that_passed():
    outcomes = {"ours": {"us": 2.0}, "a": {"us": 8.0}, "b": {"us": 6.0}, "c": {"failure": "wrong"}}
    where = {"workload": "cloud", "voxels": 1, "channels": None}
    cells = [{**where, "engine": name, **outcome} for name, outcome in outcomes.items()]
    ((row,),) = tables(cells, ["ours"], ["a", "b", "c"])
    assert (row["times_peer"], row["c_us"]) == (3, "failed")


def test_spconvs_layout_is_a_dense_convolutions_with_the_inputs_last():
    cube = torch.cartesian_prod(torch.arange(1), *[torch.arange(4)] * 3)
    features, weight = torch.randn(64, 2).double(), torch.randn(27, 2, 3).double()
    dense = torch.nn.functional.conv3d(
        features.T.reshape(2, 4, 4, 4), spconv_network.arrange(weight).movedim(4, 1), padding=1
    )
    expected = baseline.convolve(features, weight, baseline.neighbour_pairs(cube), 64)
    torch.testing.assert_close(dense.flatten(1).T, expected)
