"""The training loop that SparseConvNet's classification examples call."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from voxact.sparseconvnet._counters import package
from voxact.sparseconvnet.utils import _save_whole

_DEFAULTS = {
    "n_epochs": 100,
    "initial_lr": 0.1,
    "lr_decay": 0.04,
    "weight_decay": 1e-4,
    "momentum": 0.9,
    "check_point": False,
    "test_reps": 1,
}
_MODEL, _EPOCH = Path("model.pth"), Path("epoch.pth")


class _Tally:
    """The errors of one pass over a set of samples."""

    def __init__(self) -> None:
        self.samples = self.misses = self.top5_misses = 0
        self.loss = 0.0
        self.confusion: Tensor | None = None

    def add(self, scores: Tensor, targets: Tensor) -> None:
        scores, targets = scores.detach().cpu().double(), targets.cpu()
        classes = scores.shape[1]
        own = scores.gather(1, targets[:, None])
        # A tie goes to the lower class, and a score that is NaN is never right.
        earlier = torch.arange(classes, device="cpu") < targets[:, None]
        places = ((scores > own) | ((scores == own) & earlier) | own.isnan()).sum(1)
        self.samples += len(targets)
        self.misses += int((places > 0).sum())
        self.top5_misses += int((places >= min(5, classes)).sum())
        self.loss += float(cross_entropy(scores, targets, reduction="sum"))
        if self.confusion is None:
            self.confusion = scores.new_zeros(classes, classes)
        self.confusion.index_add_(0, targets, scores.softmax(1))

    def save(self, name: str) -> None:
        """Row i of the matrix is the sum of the probabilities given to the samples of class i."""
        if self.confusion is not None:
            np.savetxt(f"{name} confusion matrix.csv", self.confusion.numpy(), delimiter=",")

    def __str__(self) -> str:
        top1, top5 = self.misses / self.samples, self.top5_misses / self.samples
        return f"top1={top1:.2%} top5={top5:.2%} nll:{self.loss / self.samples:.2f}"


def _complete(p: dict[str, Any]) -> None:
    if "use_gpu" in p:
        p["use_cuda"] = p.pop("use_gpu")
    for name, value in {**_DEFAULTS, "use_cuda": torch.cuda.is_available()}.items():
        p.setdefault(name, value)
    if p["test_reps"] < 1:
        raise ValueError(f"test_reps must be 1 or more, not {p['test_reps']}")
    # Programs keep settings of their own in the same dictionary, so these are no error.
    if unknown := [name for name in p if name not in (*_DEFAULTS, "use_cuda", "epoch")]:
        warnings.warn(f"ClassificationTrainValidate does not use {unknown}", stacklevel=3)


def _scored(
    model: torch.nn.Module, dataset: Mapping[str, Any], name: str, use_cuda: bool
) -> Iterator[tuple[Tensor, Tensor, Any]]:
    """The scores and targets of each batch, and the batch."""
    source, batch = dataset[name], None
    for batch in source() if callable(source) else source:
        scores = model(batch["input"].cuda() if use_cuda else batch["input"])
        yield scores, batch["target"].to(scores.device), batch
    if batch is None:
        raise ValueError(f"dataset[{name!r}] gave no batches; it must give them in every epoch")


def _train(
    model: torch.nn.Module, dataset: Mapping[str, Any], p: dict[str, Any], optimizer: Any
) -> _Tally:
    tally = _Tally()
    model.train()
    for scores, targets, _ in _scored(model, dataset, "train", p["use_cuda"]):
        optimizer.zero_grad()
        cross_entropy(scores, targets).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        tally.add(scores, targets)
    return tally


@torch.no_grad()
def _validate(
    model: torch.nn.Module, dataset: Mapping[str, Any], p: dict[str, Any]
) -> Iterator[_Tally]:
    """After each pass, the errors of every sample's mean scores so far."""
    model.eval()
    total, first_places = torch.zeros((), device="cpu"), dict[tuple[int, int], int]()
    for passes in range(1, p["test_reps"] + 1):
        parts = []
        for scores, targets, batch in _scored(model, dataset, "val", p["use_cuda"]):
            if p["test_reps"] > 1 and "idx" not in batch:
                raise ValueError("with test_reps above 1, each batch needs its samples' 'idx'")
            numbers = batch["idx"] if p["test_reps"] > 1 else torch.zeros_like(targets)
            parts.append((scores.cpu(), targets.cpu(), numbers.cpu()))
        scores, targets, numbers = map(torch.cat, zip(*parts, strict=True))
        seen, places = Counter[int](), {}
        for at, number in enumerate(numbers.tolist()):
            seen[number] += 1
            places[number, seen[number]] = at
        first_places = first_places or places
        if places.keys() != first_places.keys():
            raise ValueError("with test_reps above 1, every pass must give the same 'idx' values")
        order = [places[sample] for sample in first_places]
        total = total + scores[order].double()
        tally = _Tally()
        tally.add(total / passes, targets[order])
        yield tally


def ClassificationTrainValidate(
    model: torch.nn.Module, dataset: Mapping[str, Any], p: dict[str, Any]
) -> None:
    """Trains a classifier with Nesterov's momentum, and prints its errors after each epoch.

    Args:
        model: Gives scores [samples, classes] for a batch's "input".
        dataset: Under "train" and "val", batches or a function that returns them. A batch is a
            dictionary of "input" and "target".
        p: Settings, which get their defaults here. docs/sparseconvnet.md lists them.
    """
    _complete(p)
    if p["use_cuda"]:
        model.cuda()
    p["epoch"] = 1
    if p["check_point"] and _EPOCH.exists():
        model.load_state_dict(torch.load(_MODEL, map_location="cpu"))
        p["epoch"] = torch.load(_EPOCH) + 1
        print(f"Restored {_MODEL}; the next epoch is {p['epoch']}")
    print(p)
    print("#parameters", sum(parameter.numel() for parameter in model.parameters()))
    settings = {name: p[name] for name in ("momentum", "weight_decay")}
    optimizer = torch.optim.SGD(model.parameters(), nesterov=p["momentum"] > 0, **settings)

    for epoch in range(p["epoch"], p["n_epochs"] + 1):
        optimizer.param_groups[0]["lr"] = p["initial_lr"] * math.exp((1 - epoch) * p["lr_decay"])
        start = time.monotonic()
        tally = _train(model, dataset, p, optimizer)
        print(f"{epoch} train: {tally} time:{time.monotonic() - start:.1f}s")
        tally.save("train")
        if p["check_point"]:
            _save_whole(model.state_dict(), _MODEL)
            _save_whole(epoch, _EPOCH)

        package.forward_pass_multiplyAdd_count = package.forward_pass_hidden_states = 0
        start = time.monotonic()
        for tally in _validate(model, dataset, p):
            print(
                f"{epoch} test:  {tally} time:{time.monotonic() - start:.1f}s",
                f"{package.forward_pass_multiplyAdd_count / tally.samples:.3e}",
                "MultiplyAdds/sample",
                f"{package.forward_pass_hidden_states / tally.samples:.3e}",
                "HiddenStates/sample",
            )
        tally.save("test")
