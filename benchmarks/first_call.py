"""Times MinkUNet's first call in this process, once the CUDA context exists, and its second."""

import time

import torch

import voxact
from benchmarks import baseline
from benchmarks.accuracy import lively, require_close
from examples.run_options import has_gpu
from examples.street_scene import simulate


@torch.inference_mode()
def main() -> None:
    device, dtype = ("cuda", torch.float16) if has_gpu() else ("cpu", torch.float32)
    cells = voxact.voxelize(torch.from_numpy(simulate()[0])[:, :3], 0.05).coordinate_map
    coordinates, features = (
        cells.coordinates().to(device),
        torch.randn(len(cells), 4).to(device, dtype),
    )
    model = lively(voxact.models.MinkUNet()).to(device, dtype)
    times = []
    for _ in range(2):
        start = time.perf_counter()
        scores = model(voxact.SparseTensor(features, coordinates)).features.cpu()
        times.append(1e3 * (time.perf_counter() - start))
    state = {name: tensor.double() for name, tensor in model.state_dict().items()}
    require_close(
        "the network", scores, baseline.MinkUNet(state)(features.double(), coordinates).cpu()
    )
    print(
        f"{len(cells):,} voxels on {device}: first call {times[0]:,.0f} ms, second {times[1]:,.0f}"
    )


if __name__ == "__main__":
    main()
