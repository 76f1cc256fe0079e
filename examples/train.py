"""Trains a segmentation U-Net on labelled scans, and scores it on others.

python -m examples.train [--train CLOUD... --score CLOUD...]
torchrun --nproc-per-node 2 -m examples.train ...
"""

import argparse
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

import voxact
from examples.labelled_scans import LAYOUTS, UNLABELLED, Scan, read_scan, simulated_scan
from examples.run_options import add_run_options, columns_for, describe, device_and_dtype


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in (("--train", "8 simulated streets"), ("--score", "another street")):
        text = f"{LAYOUTS}; label 0 is ignored; default: {default}"
        parser.add_argument(name, nargs="+", type=Path, metavar="CLOUD", help=text)
    parser.add_argument("--steps", type=positive, default=300, help="default: %(default)s")
    parser.add_argument("--batch", type=positive, default=1, help="scans per step and process")
    parser.add_argument("--width", type=positive, default=16, help="channels of the finest level")
    parser.add_argument("--learning-rate", type=float, default=0.005, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    add_run_options(parser)
    parser.set_defaults(voxel_size=0.2)
    return parser


def load_scans(arguments: argparse.Namespace) -> tuple[list[Scan], list[Scan], int]:
    """The scans to train on, those to score on, and the number of classes."""
    given = [*(arguments.train or ()), *(arguments.score or ())]

    def read(path: Path) -> Scan:
        return read_scan(path, columns_for(path, given, arguments.columns))

    if arguments.train:
        training = [read(path) for path in arguments.train]
    else:
        training = [simulated_scan(seed) for seed in range(1, 9)]
    scoring = [read(path) for path in arguments.score or ()]
    if not (scoring or arguments.train):
        scoring = [simulated_scan(0)]
    return training, scoring, max(int(scan.labels.max()) for scan in training + scoring)


def make_model(arguments: argparse.Namespace, classes: int) -> voxact.models.MinkUNet:
    torch.manual_seed(arguments.seed)
    width = arguments.width
    encoder, decoder = ([width * n for n in ratios] for ratios in ((1, 2, 4, 8), (8, 4, 2, 2)))
    return voxact.models.MinkUNet(2, classes, stem=width, encoder=encoder, decoder=decoder)


class OnTensors(torch.nn.Module):
    """Takes and gives plain tensors, as the benchmarks' baseline does."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor, coordinates: Tensor) -> Tensor:
        scores: voxact.SparseTensor = self.model(voxact.SparseTensor(features, coordinates))
        return scores.features


@dataclass
class Run:
    arguments: argparse.Namespace
    device: torch.device
    dtype: torch.dtype
    rank: int = 0

    def fit(self, network: torch.nn.Module, scans: list[Scan]) -> None:
        steps, rate = self.arguments.steps, self.arguments.learning_rate
        optimizer = torch.optim.AdamW(network.parameters(), rate, fused=True)
        scaler = torch.GradScaler(self.device.type, 1024, enabled=self.dtype == torch.float16)
        random = torch.Generator().manual_seed(1000 * self.arguments.seed + self.rank)
        network.train()
        progress = tqdm(range(steps), "Training", unit="step", disable=self.rank > 0)
        for step in progress:
            # A short warm-up, then half a cosine.
            share = min(1, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2
            optimizer.param_groups[0]["lr"] = rate * share
            picks = torch.randint(len(scans), (self.arguments.batch,), generator=random).tolist()
            batch = [Scan(self._moved(scans[i].points, random), scans[i].labels) for i in picks]
            scores, voxels, labels = self._predict(network, batch)
            wanted = voxels.reduce(labels[:, None], "first")[:, 0] - 1
            losses = torch.nn.functional.cross_entropy(
                scores.float(), wanted, ignore_index=UNLABELLED - 1, reduction="none"
            )
            loss = losses.sum() / (wanted >= 0).sum().clamp(min=1)
            optimizer.zero_grad()
            scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
            scaler.step(optimizer)
            scaler.update()
            if step % 10 == 0:
                progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    @torch.no_grad()
    def score(self, network: torch.nn.Module, scans: list[Scan]) -> str:
        network.eval()
        guesses, truths = [], []
        for scan in scans:
            scores, voxels, labels = self._predict(network, [scan])
            guesses.append(1 + scores.argmax(1)[voxels.inverse()][labels != UNLABELLED])
            truths.append(labels[labels != UNLABELLED])
        guess, truth = torch.cat(guesses), torch.cat(truths)
        return (
            f"{(guess == truth).double().mean():.1%} of {len(truth):,} labelled points are right; "
            f"one class for all would score {truth.bincount().max() / len(truth):.1%}"
        )

    def _moved(self, points: Tensor, random: torch.Generator) -> Tensor:
        """Turned about the vertical, perhaps mirrored, scaled a little, and shifted."""
        turn, mirror, scale, *shift = torch.rand(6, generator=random).tolist()
        cos, sin, side = math.cos(math.tau * turn), math.sin(math.tau * turn), round(mirror) * 2 - 1
        points = points.to(self.device)
        matrix = points.new_tensor([[cos, side * sin, 0], [-sin, side * cos, 0], [0, 0, 1]])
        return torch.addmm(
            (points.new_tensor(shift) - 0.5) * 0.4, points, matrix, alpha=0.9 + 0.2 * scale
        )

    def _predict(
        self, network: torch.nn.Module, scans: list[Scan]
    ) -> tuple[Tensor, voxact.Voxels, Tensor]:
        """Each voxel's scores, the voxels, and the points' labels."""
        points = torch.cat([scan.points for scan in scans]).to(self.device)
        batch = torch.cat([torch.full_like(scan.labels, i) for i, scan in enumerate(scans)])
        voxels = voxact.voxelize(points, self.arguments.voxel_size, batch=batch.to(self.device))
        # Occupancy and height: neither the sensor's place nor its remission.
        heights = voxels.reduce(points[:, 2:], "mean")
        features = torch.cat([torch.ones_like(heights), heights], dim=1)
        features = features.to(torch.promote_types(self.dtype, torch.float32))
        autocast = torch.autocast(self.device.type, self.dtype, enabled=self.dtype.itemsize == 2)
        with autocast, voxact.options(path=self.arguments.path):
            scores = network(features, voxels.coordinate_map.coordinates())
        return scores, voxels, torch.cat([scan.labels for scan in scans]).to(self.device)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--save", type=Path, help="where to write the model's state_dict")
    parser.add_argument(
        "--eager",
        action="store_true",
        help="run layer by layer, with norms over all processes, in place of voxact.accelerate",
    )
    arguments = parser.parse_args()
    if arguments.save and not arguments.save.parent.is_dir():
        raise ValueError(f"there is no folder {arguments.save.parent} to save the model in")
    device, dtype = device_and_dtype(arguments)
    training, scoring, classes = load_scans(arguments)
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    model = make_model(arguments, classes).to(device, torch.promote_types(dtype, torch.float32))
    network: torch.nn.Module = OnTensors(model)
    if not arguments.eager:
        network = voxact.accelerate(network)
    elif processes > 1:
        network = voxact.nn.SyncBatchNorm.convert_sync_batchnorm(network)
    if processes > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        network = torch.nn.parallel.DistributedDataParallel(network)
    if rank == 0:
        print(
            f"{len(training)} scans, {classes} classes; {processes} x {describe(device)}, {dtype}"
        )

    run = Run(arguments, device, dtype, rank)
    run.fit(network, training)
    if processes > 1:
        dist.destroy_process_group()
    if rank == 0 and arguments.save:
        torch.save(model.state_dict(), arguments.save)
        print(f"Wrote {arguments.save}")
    if rank == 0 and scoring:
        print(run.score(OnTensors(model), scoring))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"train: {error}")
