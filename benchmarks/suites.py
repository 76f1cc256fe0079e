"""What is measured. Each suite checks its results against the baseline, then yields table rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxact
from benchmarks import baseline
from benchmarks.accuracy import lively, require_close
from benchmarks.report import Row
from benchmarks.timing import Ceilings, measure
from examples.train import OnTensors

SIZE_3 = voxact.KernelShape(3)


@dataclass(frozen=True)
class Case:
    coordinates: Tensor  # Distinct int32 rows (batch, x, y, z), on the device.
    dtype: torch.dtype
    ceilings: Ceilings
    channels: Sequence[int]
    peers: Mapping[str, Any]  # Empty unless they were measured on this workload, card and dtype.

    def random(self, *shape: int, scale: float = 1) -> Tensor:
        return (scale * torch.randn(shape, device=self.coordinates.device)).to(self.dtype)


@torch.inference_mode()
def layers(case: Case) -> Iterator[Row]:
    """One size-3, stride-1 layer, its map cached."""
    device, rows = case.coordinates.device, len(case.coordinates)
    pairs = baseline.neighbour_pairs(case.coordinates.long())
    count = sum(len(inputs) for inputs, _ in pairs)
    cloud = voxact.insert_coordinates(case.coordinates).coordinate_map
    for channels in case.channels:
        x = voxact.SparseTensor(case.random(rows, channels), cloud)
        weight = case.random(27, channels, channels, scale=(27 * channels) ** -0.5)
        ours = partial(voxact.functional.conv, x, weight, SIZE_3)
        plain = partial(baseline.convolve, x.features, weight, pairs, rows)
        expected = baseline.convolve(x.features.double(), weight.double(), pairs, rows)
        with voxact.trace() as records:
            error = require_close("Voxact's layer", ours().features, expected)
        require_close("the baseline's layer", plain(), expected)
        yield {
            "channels": channels,
            "path": records[0].path,
            "error": error,
            "voxact_us": measure(ours, device).busy,
            "baseline_us": measure(plain, device, 0.005).busy,
            "floor_us": case.ceilings.floor(
                [baseline.Work.of_layer(x.features, weight, count, rows)]
            ),
            "best_peer_us": case.peers.get("layers", {}).get(str(channels)),
        }


@torch.inference_mode()
def maps(case: Case) -> Iterator[Row]:
    """The size-3 map from raw coordinates: hashed, probed, ordered and verified."""
    device = case.coordinates.device

    def ours() -> voxact.KernelMap:
        return voxact.kernel_map(voxact.insert_coordinates(case.coordinates).coordinate_map, SIZE_3)

    def plain() -> baseline.Pairs:
        return baseline.neighbour_pairs(case.coordinates.long())

    pairs = plain()
    for offset, (found, expected) in enumerate(zip(ours().pairs(), pairs, strict=True)):
        if not all(map(torch.equal, found, expected)):
            raise AssertionError(f"Voxact's map and the baseline's differ at offset {offset}")
    count = sum(len(inputs) for inputs, _ in pairs)
    timing = measure(ours, device)
    yield {
        "pairs_per_voxel": count / len(case.coordinates),
        "wall_us": timing.wall,
        "voxact_us": timing.busy,
        "baseline_us": measure(plain, device, 0.005).busy,
        # Each coordinate is read once, and one index is written for each pair.
        "floor_us": (case.coordinates.nbytes + 4 * count) / case.ceilings.bytes,
        "best_peer_us": case.peers.get("map"),
        "kernels": timing.kernels,
    }


@torch.inference_mode()
def network(case: Case) -> Iterator[Row]:
    """MinkUNet inference from raw coordinates, its maps built and verified in each call."""
    device = case.coordinates.device
    model = lively(voxact.models.MinkUNet()).to(device, case.dtype)
    features = case.random(len(case.coordinates), 4)
    state = model.state_dict()
    reference = baseline.MinkUNet({name: tensor.double() for name, tensor in state.items()})
    expected = reference(features.double(), case.coordinates)
    plain = partial(baseline.MinkUNet(state), features, case.coordinates)

    def ours() -> Tensor:
        y: voxact.SparseTensor = model(voxact.SparseTensor(features, case.coordinates))
        return y.features

    with voxact.trace() as records:
        error = require_close("Voxact's network", ours(), expected)
    require_close("the baseline's network", plain(), expected)
    timing = measure(ours, device, 0.15, 5)
    yield {
        "gflop": sum(work.flops for work in reference.work) / 1e9,
        "path": "+".join(dict.fromkeys(record.path for record in records)),
        "error": error,
        "gpu_us": timing.busy if timing.kernels else None,
        "voxact_us": timing.wall,
        "baseline_us": measure(plain, device, 0, 0).wall,
        "floor_us": case.ceilings.floor(reference.work),
        "best_peer_us": case.peers.get("network"),
        "kernels": timing.kernels,
    }


@torch.inference_mode()
def runtime(case: Case) -> Iterator[Row]:
    """The same, exported, on the C++ runtime. Calls take turns between two clouds."""
    device, coordinates = case.coordinates.device, case.coordinates
    model = lively(voxact.models.MinkUNet()).to(device, case.dtype)
    # The second is mirrored, moved off the first's strides, and one row in a hundred shorter.
    other = coordinates * coordinates.new_tensor([1, -1, 1, 1]) + coordinates.new_tensor(
        [0, 5, 3, 1]
    )
    other = other[: len(other) - len(other) // 100]
    clouds = [(case.random(len(rows), 4), rows) for rows in (coordinates, other)]
    compiled = voxact.compile(OnTensors(model).eval(), tuple(x[:1000] for x in clouds[0]))
    state = {name: tensor.double() for name, tensor in model.state_dict().items()}
    references = [baseline.MinkUNet(state) for _ in clouds]
    errors = [
        require_close("Voxact's runtime", compiled(features, rows), right(features.double(), rows))
        for (features, rows), right in zip(clouds, references, strict=True)
    ]
    turns = itertools.cycle(clouds)
    timing = measure(lambda: compiled(*next(turns)), device, 0.5, 2)
    yield {
        "error": max(errors),
        "voxact_us": timing.wall,
        "floor_us": case.ceilings.floor(references[0].work),
        "best_peer_us": case.peers.get("network"),
        "kernels": timing.kernels,
    }
