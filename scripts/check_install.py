"""Trains, exports and labels a scan, with the package and the command that pip installed here."""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import voxact

COMMAND = Path(sys.prefix, "bin/voxact")
STREET = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples/street_scene.py"))
VOXEL_SIZE = 0.4


def scan(seed: int) -> tuple[torch.Tensor, voxact.SparseTensor, torch.Tensor, torch.Tensor]:
    """Its points, its voxels, and each point's voxel and class."""
    points, labels = map(torch.as_tensor, STREET["simulate"](seed, beams=32, steps=200))
    voxels = voxact.voxelize(points[:, :3], VOXEL_SIZE)
    x = voxact.SparseTensor(voxels.reduce(points[:, 2:], "mean"), voxels.coordinate_map)
    return points, x, voxels.inverse(), labels


def check(device: str) -> None:
    torch.manual_seed(0)
    model = voxact.models.MinkUNet(2, len(STREET["CLASSES"]), stem=8, encoder=[16], decoder=[16])
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    _, example, inverse, truth = scan(1)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(example).features[inverse], truth).backward()
        optimizer.step()
    voxact.export(model.eval(), example, "model", voxel_size=VOXEL_SIZE, fields=["z", "intensity"])

    points, x, inverse, truth = scan(2)
    scores = model(x).features
    torch.testing.assert_close(voxact.load("model")(x).features, scores, rtol=1e-4, atol=1e-4)
    # On a GPU this path loads cuBLAS and cuSPARSE.
    with voxact.options(path="fallback"):
        torch.testing.assert_close(model(x).features, scores, rtol=1e-4, atol=1e-4)

    points.cpu().numpy().tofile("scan.bin")
    words = ["run", "model", "scan.bin", "--columns", "4", "-o", "labels.npy", "--device", device]
    subprocess.run([COMMAND, *words], check=True)
    labels = torch.as_tensor(np.load("labels.npy")).long()
    torch.testing.assert_close(scores[inverse, labels], scores[inverse].amax(1), rtol=0, atol=1e-3)
    right, commonest = (labels == truth).float().mean(), truth.bincount().max() / len(truth)
    assert right > commonest + 0.1, (
        f"{right:.1%} are right, and one class would get {commonest:.1%}"
    )
    print(f"On {device} it trained, exported, and got {right:.1%} of another scan's labels right")


if __name__ == "__main__":
    print("The package is in", Path(voxact.__file__).parent, flush=True)
    subprocess.run([COMMAND, "doctor"], check=True)
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        with tempfile.TemporaryDirectory() as folder, torch.device(device):
            os.chdir(folder)
            check(device)
