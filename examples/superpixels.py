"""Superpixel pooling, as in image-to-LiDAR distillation, on a simulated scan and camera.

A U-Net gives each voxel 64 channels. Point-pixel pairs index them, and each superpixel's average is
trained towards an image's. One batch has a pairing that points past the last voxel.
"""

import argparse
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import voxact
from examples.run_options import has_gpu
from examples.street_scene import simulate

ROWS, CHANNELS, PAIRS, SUPERPIXELS = 44_516, 64, 45_771, 3_600


@dataclass(frozen=True)
class Batch:
    voxels: voxact.SparseTensor
    rows: Tensor  # Each pair's voxel.
    superpixels: Tensor  # Each pair's superpixel.
    wanted: Tensor  # [superpixels, channels]: stands in for the image network's features.


def _bands(angles: Tensor, count: int) -> Tensor:
    low, high = angles.aminmax()
    return ((angles - low) / (high - low) * count).long().clamp(max=count - 1)


def make_batch(seed: int, device: torch.device | str) -> Batch:
    """The superpixels are a grid over the sensor's view, so those in the sky are empty."""
    points = torch.from_numpy(simulate(seed)[0]).to(device)
    voxels = voxact.voxelize(points[:, :3], 0.05)
    cloud = voxact.SparseTensor(voxels.reduce(points, "mean"), voxels.coordinate_map)
    cloud = voxact.functional.prune(cloud, torch.arange(len(cloud), device=device) < ROWS)

    generator = torch.Generator().manual_seed(seed)
    rows = torch.randint(ROWS, (PAIRS,), generator=generator, device="cpu").to(device)
    x, y, z, _ = cloud.features[rows].t()
    across, up = _bands(torch.atan2(y, x), 180), _bands(torch.atan2(z, torch.hypot(x, y)), 20)
    wanted = torch.randn(SUPERPIXELS, CHANNELS, generator=generator, device="cpu")
    return Batch(cloud, rows, up * 180 + across, wanted.to(device))


def make_network() -> torch.nn.Module:
    return voxact.models.MinkUNet(4, CHANNELS, stem=8, encoder=[16], decoder=[16])


def pool(features: Tensor, batch: Batch) -> Tensor:
    """The mean of `features[batch.rows]` in each superpixel, with no tensor in between."""
    return voxact.functional.segment_reduce(
        features, batch.superpixels, SUPERPIXELS, "mean", index=batch.rows
    )


def train(device: torch.device | str) -> None:
    network = make_network().to(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.5)
    good = make_batch(0, device)
    stale = good.rows.clone()
    stale[123] = ROWS
    for step, batch in enumerate([good, replace(good, rows=stale), good]):
        optimizer.zero_grad()
        try:
            pooled = pool(network(batch.voxels).features, batch)
        except ValueError as error:
            print(f"Batch {step} is skipped: {error}")
            continue
        loss = torch.nn.functional.mse_loss(pooled, batch.wanted)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        print(f"Batch {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if has_gpu() else "cpu")
    train(parser.parse_args().device)
