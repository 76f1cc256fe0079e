"""Whole networks of other kinds than U-Nets train through an accelerated model."""

import numpy as np
import pytest
import torch
from accelerate_helpers import Twins, cloud, counting_replays
from torch import nn

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from benchmarks import accelerated, compiled
from voxact._graph.live import check
from voxact._graph.live.edges import Unreplayable

pytestmark = pytest.mark.usefixtures("device")


def conv(before, after, *sizes):
    return ME.MinkowskiConvolution(before, after, *sizes, bias=True, dimension=3)


class Codec(nn.Module):
    """Returns its scores, and the rows that they keep."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(conv(3, 4, 3, 2), ME.MinkowskiBatchNorm(4), ME.MinkowskiELU())
        self.up = ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3)
        self.score, self.prune, self.last = conv(4, 1, 3), ME.MinkowskiPruning(), conv(4, 2, 3, 2)
        self.score.bias.data.zero_()

    def forward(self, x):
        y = self.up(self.down(x))
        scores = self.score(y)
        kept = self.prune(y, (scores.F[:, 0] * 0.37 + 1.3) * 0.77 > 1)
        return scores, kept, self.last(kept)


def as_minkowski(features, rows):
    return (ME.SparseTensor(features, rows),)


def test_a_codec_prunes_and_eager_code_goes_on():
    def then(result, x):
        scores, kept, coarse = result
        return scores, kept.C, ME.MinkowskiSumPooling(2, 2, dimension=3)(kept), coarse, coarse.C

    Twins(Codec(), as_minkowski, then).assert_replays()


def test_scores_that_round_to_the_other_side_do_not_fail_the_check(device, monkeypatch):
    followers = []
    monkeypatch.setattr(
        check,
        "Follower",
        lambda *x, real=check.Follower: followers.append(real(*x)) or followers[0],
    )
    alike = check._require_alike

    def fails_at_first(*given):
        """As it does when a score is tipped, which depends on the device and the draw."""
        if not followers:
            raise Unreplayable("other rows")
        alike(*given)

    monkeypatch.setattr(check, "_require_alike", fails_at_first)
    model = voxact.accelerate(Codec())
    with counting_replays(), torch.autocast(device.type, torch.bfloat16):
        model(*as_minkowski(*cloud(1500, extent=16, dtype=torch.float32)))
    assert followers


class Classifier(nn.Module):
    """On a field that it makes of points at real coordinates."""

    def __init__(self):
        super().__init__()
        self.lift = nn.Sequential(ME.MinkowskiLinear(3, 4), ME.MinkowskiBatchNorm(4))
        self.net = nn.Sequential(conv(4, 4, 3, 2), ME.MinkowskiInstanceNorm(4), conv(4, 4, 3))
        self.pools = nn.ModuleList([ME.MinkowskiGlobalMaxPooling(), ME.MinkowskiGlobalAvgPooling()])
        self.head = nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4), nn.GELU())

    def forward(self, features, coordinates):
        field = self.lift(ME.TensorField(features, coordinates))
        x = ME.cat(self.net(field.sparse()).slice(field), field).sparse()
        return self.head(ME.cat(*(pool(x) for pool in self.pools)).F), x.decomposed_features


def test_a_classifier_pools_samples_and_lists_them():
    def jittered(points, samples):
        features, rows = cloud(points, samples=samples, extent=6)
        return features, rows + nn.functional.pad(torch.rand(points, 3), (1, 0))

    Twins(Classifier()).assert_replays(jittered(200, 4), jittered(400, 6), jittered(100, 3))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = spconv.SparseSequential(
            spconv.SparseConv3d(3, 2, 3, 2, 1), nn.BatchNorm1d(2), spconv.SparseMaxPool3d(2, 2)
        )
        self.head = nn.Sequential(nn.Conv2d(8, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Tanh())

    def forward(self, features, rows):
        samples = rows[:, 0].max().item() + 1
        grid = self.net(spconv.SparseConvTensor(features, rows, [16] * 3, samples)).dense()
        return self.head(grid.flatten(1, 2))


def test_a_detector_has_a_dense_head():
    Twins(Detector()).assert_replays(cloud(), cloud(400, samples=3), cloud(samples=1))


class CountsSamples(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = spconv.SparseConv3d(3, 2, 2, 2)

    def forward(self, features, rows):
        samples = int(rows[:, 0].max()) + 1
        return (
            self.net(spconv.SparseConvTensor(features, rows, [12] * 3, samples)).dense() / samples
        )


def test_a_number_that_python_takes_from_the_coordinates_gets_a_recording_for_each_value():
    twins = Twins(CountsSamples())
    with counting_replays() as replays:
        for samples in (2, 3, 2, 3):
            twins.step(*cloud(samples=samples))
    assert replays.call_count == 4 + 2


def test_sparseconvnet_takes_a_list_with_a_batch_size():
    model = scn.Sequential(
        scn.InputLayer(3, 16),
        scn.Convolution(3, 3, 4, 2, 2, True),
        scn.BatchNormReLU(4),
        scn.SparseToDense(3, 4),
    )

    def wrap(features, rows):
        return ([rows.roll(-1, 1).long().cpu(), features, int(rows[:, 0].max()) + 2],)

    Twins(model, wrap).assert_replays(cloud(), cloud(300, samples=4))


class Places(nn.Module):
    """Its features include the coordinates, which it also moves."""

    def __init__(self):
        super().__init__()
        self.net = conv(6, 2, 3)

    def forward(self, features, rows):
        joined = torch.cat([features, rows[:, 1:].to(features.dtype) / 8], 1)
        return self.net(ME.SparseTensor(joined, rows[:, [0, 3, 2, 1]])).F


def test_coordinates_serve_as_features_too():
    Twins(Places()).assert_replays()


class OneSample(Places):
    def forward(self, features, rows):
        coordinates = torch.cat([rows.new_zeros(len(rows), 1), rows[:, 1:]], 1)
        return self.net(ME.SparseTensor(features.repeat(1, 2), coordinates)).F


def test_a_model_adds_the_batch_index_itself():
    Twins(OneSample()).assert_replays()


@pytest.mark.parametrize(
    ("program", "options", "times"),
    [(accelerated, ["--work", "inference"], {"eager_ms", "ms"}), (compiled, [], {"ms"})],
    ids=["accelerated", "compiled"],
)
def test_the_benchmark_checks_and_times_a_network(
    program, options, times, device, tmp_path, monkeypatch, capsys
):
    np.save(tmp_path / "scan.npy", cloud(200, samples=1)[1].cpu().numpy())
    words = [tmp_path, "--networks", "detector", *options, "--device", device.type]
    monkeypatch.setattr("sys.argv", ["program", *map(str, words)])
    with torch.device("cpu"):
        program.main()
    names, figures = map(str.split, capsys.readouterr().out.splitlines()[1:])
    row = dict(zip(names, figures, strict=True))
    assert (row["workload"], row["network"]) == ("scan", "detector")
    assert float(row["error"]) < 1e-2
    assert times <= row.keys()


class OnOffsets(nn.Module):
    """It is told where each sample ends, which a second cloud cannot be made up for."""

    def __init__(self, averages):
        super().__init__()
        self.net, self.averages = conv(3, 2, 3), averages

    def forward(self, features, coordinates, ends):
        counts = ends.diff(prepend=ends.new_zeros(1))
        batch = torch.arange(len(counts)).repeat_interleave(counts)
        y = self.net(ME.SparseTensor(features, torch.cat([batch[:, None], coordinates], 1))).F
        return y / len(batch) if self.averages else y


def test_samples_may_be_given_by_their_offsets():
    def wrap(features, rows):
        return features, rows[:, 1:].long(), torch.tensor([len(rows) // 3, len(rows)])

    Twins(OnOffsets(False), wrap).assert_replays()
    with pytest.warns(UserWarning, match="reads the number of points"):
        Twins(OnOffsets(True), wrap).step(*cloud())
