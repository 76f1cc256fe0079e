"""The examples of gather and segment_reduce, against plain PyTorch."""

import re

import pytest
import torch
from helpers import run_python

from benchmarks.accuracy import relative_error
from examples import graph_convolution, superpixels


def gradients(result, network):
    found = torch.autograd.grad(result.sin().sum(), list(network.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in found])


def test_superpixel_pooling_matches_index_add(device):
    batch, network = superpixels.make_batch(0, device), superpixels.make_network()
    features = network(batch.voxels).features
    assert (features.shape, len(batch.rows)) == ((44_516, 64), 45_771)

    counts = torch.bincount(batch.superpixels, minlength=3_600)
    assert 0 < (counts == 0).sum() < 1_800
    sums = torch.zeros(3_600, 64, dtype=torch.float64)
    sums = sums.index_add(0, batch.superpixels, features.double()[batch.rows])
    found, expected = superpixels.pool(features, batch), sums / counts.clamp(min=1)[:, None]
    assert relative_error(found.detach(), expected.detach()) < 1e-6
    assert relative_error(gradients(found, network), gradients(expected, network)) < 1e-4


def test_training_goes_on_after_a_bad_pairing(device, capsys):
    superpixels.train(device)
    first, skipped, last = capsys.readouterr().out.splitlines()
    assert re.search("Batch 1 is skipped: .*entry 123 .* is 44516, .* for 44516 rows", skipped)
    assert float(last.split()[-1]) < float(first.split()[-1])


def plain_edge_conv(layer, features, points, radius):
    near = (torch.cdist(points, points) < radius).fill_diagonal_(False)
    weights = layer.filters(points[None] - points[:, None]).unflatten(2, layer.shape)
    sums = torch.einsum("ts,si,tsio->to", near.double(), features, weights)
    return sums / near.sum(1, keepdim=True).clamp(min=1), near.sum(1)


def test_graph_convolution_matches_dense_torch(device):
    points = graph_convolution.make_points(200, device).double()
    network, features = graph_convolution.Network().double(), torch.randn(200, 4).double()

    fine, degrees = plain_edge_conv(network.fine, features, points, 0.1)
    assert degrees[-1] == 0
    assert 1 < (degrees == 0).sum() < 150
    cells = list(map(tuple, (points / 0.25).floor().tolist()))
    members = [[i for i, c in enumerate(cells) if c == cell] for cell in dict.fromkeys(cells)]
    pooled = torch.stack([fine.relu()[rows].amax(0) for rows in members])
    centres = torch.stack([points[rows].mean(0) for rows in members])
    expected, degrees = plain_edge_conv(network.coarse, pooled, centres, 0.4)
    assert degrees[-1] == 0

    found = network(features, points)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients(found, network), gradients(expected, network))


def test_float64_features_that_meet_float32_weights_are_refused(device):
    points, network = graph_convolution.make_points(50, device), graph_convolution.Network()
    with pytest.raises(ValueError, match=r"features are torch.float64 .* torch.float32"):
        network(torch.randn(50, 4).double(), points)
    assert network(torch.randn(50, 4), points).isfinite().all()


def test_the_programs_run(tmp_path):
    result = run_python("-m", "examples.graph_convolution", "--device", "cpu")
    assert "no edge: [0.0, " in result.stdout, result.stderr
    options = "--device", "cpu", "--scales", 1, "--json", tmp_path / "report.json"
    result = run_python("-m", "benchmarks.segments", *options)
    assert result.stdout.count("45,771") == 8, result.stderr
