"""The suites that time a backward pass too."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import voxact
from benchmarks import baseline
from benchmarks.accuracy import TOLERANCE, relative_error, require_close
from benchmarks.report import Row
from benchmarks.suites import SIZE_3, Case
from benchmarks.timing import measure
from examples.train import OnTensors


def gradients(case: Case) -> Iterator[Row]:
    """One size-3, stride-1 layer, forward and backward, its maps cached."""
    device, rows = case.coordinates.device, len(case.coordinates)
    pairs = baseline.neighbour_pairs(case.coordinates.long())
    cloud = voxact.insert_coordinates(case.coordinates).coordinate_map

    def ours(features: Tensor, weight: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
        y = voxact.functional.conv(voxact.SparseTensor(features, cloud), weight, SIZE_3)
        return torch.autograd.grad(y.features, (features, weight), upstream)

    def plain(features: Tensor, weight: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
        y = baseline.convolve(features, weight, pairs, rows)
        return torch.autograd.grad(y, (features, weight), upstream)

    for channels in case.channels:
        weight = case.random(27, channels, channels, scale=(27 * channels) ** -0.5)
        tensors = case.random(rows, channels).requires_grad_(), weight.requires_grad_()
        upstream = case.random(rows, channels)
        expected = plain(*(tensor.double() for tensor in (*tensors, upstream)))
        found = zip(ours(*tensors, upstream), plain(*tensors, upstream), expected, strict=True)
        errors = []
        for own, baselines, right in found:
            errors.append(require_close("Voxact's gradient", own, right))
            require_close("the baseline's gradient", baselines, right)
        timing = measure(partial(ours, *tensors, upstream), device, 0.02)
        yield {
            "channels": channels,
            "error": max(errors),
            "voxact_us": timing.busy,
            "baseline_us": measure(partial(plain, *tensors, upstream), device, 0, 1).busy,
            "best_peer_us": case.peers.get("gradients", {}).get(str(channels)),
            "kernels": timing.kernels,
        }


class Trainer:
    """Autocast over float32 weights, a scaled cross-entropy, and fused SGD with momentum."""

    def __init__(self, network: torch.nn.Module, dtype: torch.dtype, *batch: Tensor) -> None:
        self.stored = torch.promote_types(dtype, torch.float32)
        features, self.coordinates, self.labels = batch
        self.device, self.dtype = features.device, dtype
        self.features = features.to(self.stored)
        self.network = network.to(self.device, self.stored).train()
        self.optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9, fused=True)
        self.scaler = torch.GradScaler(self.device.type, 1024, enabled=dtype == torch.float16)

    def backward(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != self.stored):
            scores = self.network(self.features, self.coordinates)
            loss = torch.nn.functional.cross_entropy(scores, self.labels)
        self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]

    def gradient(self) -> Tensor:
        self.backward()
        parts = [p.grad.flatten() for p in self.network.parameters() if p.grad is not None]
        return torch.cat(parts).double().cpu() / self.scaler.get_scale()

    def step(self) -> None:
        self.backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def peak_mebibytes(self) -> float | None:
        """Of the first steps, above the weights and the batch; momentum and gradients count."""
        if self.device.type != "cuda":
            return None
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        self.step()
        self.step()
        return (torch.cuda.max_memory_allocated() - before) / 2**20


def training(case: Case) -> Iterator[Row]:
    """A training step of MinkUNet from raw coordinates, its maps built and verified in each."""
    device, rows = case.coordinates.device, len(case.coordinates)
    model = voxact.models.MinkUNet()
    batch = case.random(rows, 4), case.coordinates, torch.randint(19, (rows,), device=device)

    def trainer(kind: type[OnTensors | baseline.Trainable], dtype: torch.dtype) -> Trainer:
        return Trainer(kind(copy.deepcopy(model)), dtype, *batch)

    # Rounding flips some of a deep network's ReLUs, so its gradient is far less exact than its
    # scores. It is held to what the baseline reaches in the same precision.
    wider = torch.float32 if case.dtype.itemsize == 2 else torch.float64
    expected = trainer(baseline.Trainable, wider).gradient()
    baseline_error = relative_error(trainer(baseline.Trainable, case.dtype).gradient(), expected)
    error = relative_error(trainer(OnTensors, case.dtype).gradient(), expected)
    if not error <= max(TOLERANCE[case.dtype] ** 0.5, 2 * baseline_error):
        raise AssertionError(
            f"Voxact's gradient is off by {error:.1e}, and the baseline's by {baseline_error:.1e}"
        )

    ours = trainer(OnTensors, case.dtype)
    peak = ours.peak_mebibytes()
    timing = measure(ours.step, device, 0.8, 3)
    yield {
        "error": error,
        "baseline_error": baseline_error,
        "peak_mib": peak,
        "best_peer_mib": case.peers.get("training_mib"),
        "gpu_us": timing.busy if timing.kernels else None,
        "voxact_us": timing.wall,
        "baseline_us": measure(trainer(baseline.Trainable, case.dtype).step, device, 0, 0).wall,
        "best_peer_us": case.peers.get("training"),
        "kernels": timing.kernels,
    }
