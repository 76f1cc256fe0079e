"""Exports a model and runs it, with the package and the command that pip installed here."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import voxact


def check(device: str) -> None:
    torch.manual_seed(0)
    model = voxact.models.MinkUNet(3, 5, stem=8, encoder=[8], decoder=[8]).eval()
    example = voxact.SparseTensor(torch.randn(500, 3), torch.randint(8, (500, 4)))
    voxact.export(model, example, "model", voxel_size=1, fields=["x", "y", "z"])

    points = torch.rand(2000, 3) * 16 - 8
    voxels = voxact.voxelize(points, 1.0)
    cloud = voxact.SparseTensor(voxels.reduce(points), voxels.coordinate_map)
    scores = model(cloud).features
    torch.testing.assert_close(voxact.load("model")(cloud).features, scores)

    np.save("cloud.npy", points.cpu().numpy())
    command = Path(sys.prefix, "bin/voxact")
    words = ["run", "model", "cloud.npy", "-o", "labels.npy", "--device", device]
    subprocess.run([command, *words], check=True)
    labels = torch.as_tensor(np.load("labels.npy")).long()
    assert len(labels.unique()) > 1
    torch.testing.assert_close(scores[voxels.inverse(), labels], scores[voxels.inverse()].amax(1))
    print(f"{voxact.build_info()}: the package and the command match the model on {device}")


if __name__ == "__main__":
    assert Path(voxact.__file__).is_relative_to(sys.prefix), voxact.__file__
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        with tempfile.TemporaryDirectory() as folder, torch.device(device):
            os.chdir(folder)
            check(device)
