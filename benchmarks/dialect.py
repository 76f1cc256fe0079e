"""The suites that time networks as users write them, eagerly."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import voxact.minkowski
import voxact.sparseconvnet
import voxact.spconv
from benchmarks.accuracy import TOLERANCE, relative_error
from benchmarks.report import Row
from benchmarks.suites import Case
from benchmarks.timing import measure
from benchmarks.user_networks import Decoder, Detector, ScnUNet, minkowski_unet, spconv_unet


def _training_step(
    network: Any, features: Tensor, rows: Tensor, dtype: torch.dtype
) -> Callable[[], None]:
    device, mixed = rows.device.type, dtype.itemsize == 2
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9, fused=True)
    scaler = torch.GradScaler(device, 1024, enabled=dtype == torch.float16)

    def step() -> None:
        with torch.autocast(device, dtype if mixed else None, enabled=mixed):
            scores = network(features, rows)
        optimizer.zero_grad()
        scaler.scale(scores.float().square().mean()).backward()  # type: ignore[no-untyped-call]
        scaler.step(optimizer)
        scaler.update()

    return step


def time_network(
    network: Any, case: Case, rows: Tensor, peer: float | None = None
) -> Iterator[Row]:
    """Inference in the case's dtype, and a training step with that dtype under autocast."""
    device, features = rows.device, case.random(len(rows), 4)
    narrow = copy.deepcopy(network).to(device, case.dtype).eval()

    @torch.no_grad()
    def infer() -> Any:
        return narrow(features, rows)

    with torch.no_grad(), voxact.options(path="auto"):
        expected = copy.deepcopy(narrow).double()(features.double(), rows)
    error = relative_error(infer(), expected)
    if not error <= TOLERANCE[case.dtype]:
        raise AssertionError(f"the network is {error:.1e} from its own result in float64")
    wide = torch.promote_types(case.dtype, torch.float32)
    train = _training_step(network.to(device, wide), features.to(wide), rows, case.dtype)
    for name, work in (("inference", infer), ("training", train)):
        timing = measure(work, device, 0.3, 2)
        yield {
            "work": name,
            "error": error if work is infer else None,
            "gpu_us": timing.busy if timing.kernels else None,
            "voxact_us": timing.wall,
            "best_peer_us": peer if work is infer else None,
            "kernels": timing.kernels,
        }


def minkowski(case: Case) -> Iterator[Row]:
    """A U-Net in the style of MinkowskiEngine's users, eager."""
    network = minkowski_unet(voxact.minkowski)
    return time_network(network, case, case.coordinates, case.peers.get("network"))


def sparseconvnet(case: Case) -> Iterator[Row]:
    """SparseConvNet's residual U-Net, eager, on the rows that its 4,096 cells a side can hold."""
    rows = case.coordinates - case.coordinates.amin(0)
    return time_network(ScnUNet(voxact.sparseconvnet), case, rows[(rows < 4096).all(1)])


def on_detector_grid(rows: Tensor) -> Tensor:
    """It has 40 cells up and 1,440 a side, and its rows are (batch, z, y, x). Rows that fit it
    already stay as they are."""
    size = rows.new_tensor([40, 1440, 1440])
    if (rows[:, 1:] < size).all():
        return rows
    cells = rows[:, [0, 3, 2, 1]].double()
    cells[:, 1:] /= ((cells[:, 1:].amax(0) + 1) / size).clamp(min=1)
    return voxact.insert_coordinates(cells).coordinate_map.coordinates()


def spconv(case: Case) -> Iterator[Row]:
    """A U-Net, a detector's backbone and a wide decoder in the style of spconv's users, eager."""
    api, rows = voxact.spconv.pytorch, case.coordinates - case.coordinates.amin(0)
    detector = Detector(api)
    detector.samples = int(rows[:, 0].max()) + 1
    for name, network, given in (
        ("U-Net", spconv_unet(api), rows),
        ("detector", detector, on_detector_grid(rows)),
        ("decoder", Decoder(api), rows),
    ):
        for row in time_network(network, case, given):
            yield {"network": name, **row}
