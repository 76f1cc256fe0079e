"""From a cloud to its labels: verifies its maps, trains a small U-Net on simulated streets, exports
it, and segments the cloud with the C++ command."""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import voxact
from examples import engine_tour, train
from examples.labelled_scans import simulated_scan
from examples.run_options import FORMATS, add_run_options, device_and_dtype
from examples.street_scene import CLASSES, simulate
from voxact import functional

COMMAND = Path(voxact.__file__).parent / "lib" / "voxact"
LABEL_VOXEL_SIZE = 0.2


class Segmenter(torch.nn.Module):
    """Takes occupancy and height. It subtracts the scan's mean height, so any origin serves."""

    def __init__(self) -> None:
        super().__init__()
        self.u_net = voxact.models.MinkUNet(
            2, len(CLASSES), stem=16, encoder=[16, 16, 32], decoder=[32, 16, 16]
        )

    def forward(self, x: voxact.SparseTensor) -> voxact.SparseTensor:
        means = functional.broadcast(functional.global_pool(x), x.coordinate_map).features
        features = torch.cat([x.features[:, :1], x.features[:, 1:] - means[:, 1:]], dim=1)
        scores: voxact.SparseTensor = self.u_net(x.with_features(features))
        return scores


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument(
        "cloud", nargs="?", type=Path, help=f"{FORMATS} (default: a simulated street)"
    )
    add_run_options(parser)
    parser.add_argument(
        "--verification",
        choices=["standard", "full"],
        default="standard",
        help="the level that MinkUNet is timed at",
    )
    parser.add_argument("--steps", type=train.positive, default=300, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default="demo_output", help="default: %(default)s")
    return parser.parse_args()


def train_and_export(arguments: argparse.Namespace, path: Path) -> None:
    settings = argparse.Namespace(
        **{**vars(arguments), "voxel_size": LABEL_VOXEL_SIZE}, learning_rate=0.01, batch=1, seed=0
    )
    run = train.Run(settings, *device_and_dtype(arguments))
    torch.manual_seed(0)
    model = Segmenter().to(run.device, torch.promote_types(run.dtype, torch.float32))
    network = voxact.accelerate(train.OnTensors(model))
    run.fit(network, [simulated_scan(seed) for seed in range(1, 9)])

    points = simulated_scan(1).points
    voxels = voxact.voxelize(points, LABEL_VOXEL_SIZE)
    features = voxels.reduce(torch.stack([torch.ones(len(points)), points[:, 2]], dim=1))
    voxact.export(
        model.to("cpu", torch.float32).eval(),
        voxact.SparseTensor(features, voxels.coordinate_map),
        path,
        voxel_size=LABEL_VOXEL_SIZE,
        fields=["1", "z"],
        classes=CLASSES,
    )


def run(arguments: argparse.Namespace) -> None:
    cloud, truth = arguments.cloud, None
    model, labelled = arguments.out / "model.safetensors", arguments.out / "labelled.ply"
    arguments.out.mkdir(parents=True, exist_ok=True)
    if cloud is None:
        cloud, (points, truth) = arguments.out / "street.npy", simulate()
        np.save(cloud, points)
        print("No cloud was given, so this is a simulated street.")
    engine_tour.show(cloud, arguments)

    print(
        f"\nTraining a small U-Net on 8 other simulated streets, at {LABEL_VOXEL_SIZE} m",
        flush=True,
    )
    train_and_export(arguments, model)
    words = ["run", model, cloud, "-o", labelled, "--preview"]
    words += ["--device", device_and_dtype(arguments)[0]]
    words += [] if arguments.columns is None else ["--columns", arguments.columns]
    print(f"Exported {model}\n\n$ voxact", *words, flush=True)
    if status := subprocess.run([COMMAND, *map(str, words)]).returncode:
        sys.exit(status)

    labels = voxact.read_cloud(labelled).select("label")[:, 0].long().numpy()
    counts = Counter(labels[labels >= 0].tolist()).most_common()
    print("Labels:", ", ".join(f"{CLASSES[label]} {count:,}" for label, count in counts))
    if truth is not None:
        print(f"{(labels == truth).mean():.1%} of them are right.")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (OSError, ValueError) as error:
        sys.exit(f"demo: {error}")
