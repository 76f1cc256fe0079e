"""What is measured. A suite computes its reference once, and returns a trial for any engine.

A trial checks the engine's result, and only then times it.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from benchmarks import baseline
from benchmarks.accuracy import TOLERANCE, lively, relative_error
from benchmarks.report import Row
from benchmarks.side_by_side.engine import Engine
from benchmarks.timing import measure
from benchmarks.training import Trainer
from voxact.models import MinkUNet

Trial = Callable[[Engine], Row]

# Training the baseline in float64 takes up to 150 kB a row.
_MOST_ROWS_IN_FLOAT64 = 200_000


@dataclass(frozen=True)
class Problem:
    coordinates: Tensor
    dtype: torch.dtype

    def random(self, *shape: int, scale: float = 1) -> Tensor:
        return (scale * torch.randn(shape, device=self.coordinates.device)).to(self.dtype)

    def random_layer(self, channels: int) -> tuple[Tensor, Tensor]:
        """Features and a weight."""
        weight = self.random(27, channels, channels, scale=(27 * channels) ** -0.5)
        return self.random(len(self.coordinates), channels), weight

    def convolve(self, features: Tensor, weight: Tensor) -> Tensor:
        pairs = baseline.neighbour_pairs(self.coordinates.long())
        return baseline.convolve(features, weight, pairs, len(features))

    def bound(self, engine: Engine) -> float:
        return TOLERANCE[self.dtype] * engine.slack

    def gpu_time(self, work: Callable[[], object]) -> Row:
        timing = measure(work, self.coordinates.device, 0.02, 10)
        return {"us": timing.busy, "wall_us": timing.wall, "kernels": timing.kernels}

    def wall_time(self, work: Callable[[], object], seconds: float) -> Row:
        return {"us": measure(work, self.coordinates.device, seconds, 0).wall}


def _checked(bound: float, *results: tuple[Tensor, Tensor]) -> Row:
    errors = [relative_error(found.detach(), expected) for found, expected in results]
    for error in errors:
        if not error <= bound:
            raise AssertionError(f"the result is {error:.1e} from the reference, above {bound:.1e}")
    return {"error": max(errors), "bound": bound}


def layers(problem: Problem, channels: int) -> Trial:
    """One size-3, stride-1 layer, its map cached. GPU time."""
    features, weight = problem.random_layer(channels)
    expected = problem.convolve(features.double(), weight.double())

    @torch.inference_mode()
    def trial(engine: Engine) -> Row:
        forward, _ = engine.layer(features, weight, problem.coordinates)
        return _checked(problem.bound(engine), (forward(), expected)) | problem.gpu_time(forward)

    return trial


def gradients(problem: Problem, channels: int) -> Trial:
    """One size-3, stride-1 layer, forward and backward, its maps cached. GPU time."""
    features, weight = problem.random_layer(channels)
    upstream = problem.random(*features.shape)
    wide = [tensor.detach().double().requires_grad_() for tensor in (features, weight)]
    of_features, of_weight = torch.autograd.grad(problem.convolve(*wide), wide, upstream.double())
    features.requires_grad_()

    def trial(engine: Engine) -> Row:
        forward, own_weight = engine.layer(features, weight, problem.coordinates)

        def both() -> tuple[Tensor, ...]:
            return torch.autograd.grad(forward(), (features, own_weight), upstream)

        results = zip(both(), (of_features, engine.arrange(of_weight)), strict=True)
        return _checked(problem.bound(engine), *results) | problem.gpu_time(both)

    return trial


def maps(problem: Problem) -> Trial:
    """The size-3 map from raw coordinates, with the row order its layers use. GPU time."""
    pairs = baseline.neighbour_pairs(problem.coordinates.long())

    @torch.inference_mode()
    def trial(engine: Engine) -> Row:
        build = engine.map(problem.coordinates)
        for offset, (found, expected) in enumerate(zip(engine.pairs(build()), pairs, strict=True)):
            if not all(map(torch.equal, found, expected)):
                raise AssertionError(f"the map and the baseline's differ at offset {offset}")
        return problem.gpu_time(build)

    return trial


def network(problem: Problem) -> Trial:
    """MinkUNet inference from raw coordinates, its maps built in each call. Wall time."""
    model = MinkUNet()
    lively(model).to(problem.coordinates.device, problem.dtype)
    features, coordinates = problem.random(len(problem.coordinates), 4), problem.coordinates
    state = {name: tensor.double() for name, tensor in model.state_dict().items()}
    expected = baseline.MinkUNet(state)(features.double(), coordinates)

    @torch.inference_mode()
    def trial(engine: Engine) -> Row:
        infer = partial(engine.inference(model, features, coordinates), features, coordinates)
        return _checked(problem.bound(engine), (infer(), expected)) | problem.wall_time(infer, 0.4)

    return trial


def training(problem: Problem) -> Trial:
    """A training step of MinkUNet from raw coordinates, its maps built in each. Wall time."""
    coordinates, rows = problem.coordinates, len(problem.coordinates)
    model = MinkUNet()
    labels = torch.randint(19, (rows,), device=coordinates.device)
    batch = problem.random(rows, 4), coordinates, labels

    def plain(dtype: torch.dtype) -> Tensor:
        return Trainer(baseline.Trainable(copy.deepcopy(model)), dtype, *batch).gradient()

    narrow = rows > _MOST_ROWS_IN_FLOAT64 and problem.dtype.itemsize == 2
    reference = torch.float32 if narrow else torch.float64
    expected = plain(reference)
    # The same bound as in `benchmarks.training`, which gives the reason.
    bound = max(TOLERANCE[problem.dtype] ** 0.5, 2 * relative_error(plain(problem.dtype), expected))
    # An engine's copy of this model holds the right gradient in that engine's layout and order.
    answer = MinkUNet().double()
    torch.nn.utils.vector_to_parameters(expected, answer.parameters())

    def trial(engine: Engine) -> Row:
        right = [p.detach().flatten() for p in engine.network(answer, coordinates).parameters()]
        trainer = Trainer(engine.network(model, coordinates), problem.dtype, *batch)
        check = _checked(bound * engine.slack**0.5, (trainer.gradient(), torch.cat(right)))
        details = {"reference": str(reference), "peak_mib": trainer.peak_mebibytes()}
        return check | details | problem.wall_time(trainer.step, 0.8)

    return trial
