"""Layers and networks that no tile or cost was fitted to."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import voxact
from benchmarks import baseline
from benchmarks.accuracy import lively, require_close
from benchmarks.report import Row
from benchmarks.suites import Case
from benchmarks.timing import measure
from examples.train import OnTensors

_CHANNELS = 96
_FRAMES = 3


def _row(name: str, ours: Callable[[], Tensor], plain: Callable[[], Tensor], right: Tensor) -> Row:
    error = require_close(f"Voxact's {name}", ours(), right)
    require_close(f"the baseline's {name}", plain(), right)
    return {
        "shape": name,
        "error": error,
        "voxact_us": measure(ours, right.device, 0.05, 0).wall,
        "baseline_us": measure(plain, right.device, 0, 0).wall,
        "best_peer_us": None,
    }


def _depthwise(case: Case, size: int) -> Row:
    pairs = baseline.neighbour_pairs(case.coordinates.long(), size)
    x = voxact.SparseTensor(case.random(len(case.coordinates), _CHANNELS), case.coordinates)
    weight, shape = case.random(size**3, 1, _CHANNELS, scale=size**-1.5), voxact.KernelShape(size)
    return _row(
        f"depthwise, size {size}, {_CHANNELS} channels",
        lambda: voxact.functional.conv(x, weight, shape, groups=_CHANNELS).features,
        partial(baseline.convolve_depthwise, x.features, weight, pairs),
        baseline.convolve_depthwise(x.features.double(), weight.double(), pairs),
    )


def _in_four_dimensions(case: Case) -> Row:
    """Frames of the cloud as it moves along x, with time as the fourth axis."""
    still = torch.nn.functional.pad(case.coordinates, (0, 1))
    sites = torch.cat([still + still.new_tensor([0, t, 0, 0, t]) for t in range(_FRAMES)])
    model = lively(voxact.models.MinkUNet(dimension=4)).to(sites.device, case.dtype)
    features, state = case.random(len(sites), 4), model.state_dict()
    wide = baseline.MinkUNet({name: tensor.double() for name, tensor in state.items()})
    return _row(
        f"4-D MinkUNet, {_FRAMES} frames, maps included",
        partial(OnTensors(model), features, sites),
        partial(baseline.MinkUNet(state), features, sites),
        wide(features.double(), sites),
    )


@torch.inference_mode()
def shapes(case: Case) -> Iterator[Row]:
    """Large depthwise layers with their maps cached, and a 4-D network. Wall time."""
    yield from (_depthwise(case, size) for size in (5, 7))
    yield _in_four_dimensions(case)
