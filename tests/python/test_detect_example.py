"""The detector example: Python exports it, and C++ goes from a scan's file to its boxes."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from export_helpers import shaken
from torch.nn import functional as F

import voxact
from examples.detect import centerpoint
from examples.street_scene import simulate

PROGRAM = (Path(voxact.__file__).parent / "lib").resolve() / "voxact_detect_example"


def network():
    """Its norms fit a scan, so that its maps differ from cell to cell as a trained one's do."""
    model = centerpoint.CenterPoint(width=2, cells=96)
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():
        model(scan(0))
    return model.eval()


def scan(seed):
    return torch.from_numpy(simulate(seed, beams=16, steps=200)[0])


@torch.no_grad()
def decoded(model, points):
    """The classes and the numbers of the best boxes."""
    heat, parameters = (maps[0] for maps in model(points))
    scores, places = (heat * (heat == F.max_pool2d(heat, 3, 1, 1))).flatten().topk(5)
    labels, y, x = torch.unravel_index(places, heat.shape)
    own, cell = parameters[:, y, x], 2 * centerpoint.REACH / heat.shape[-1]
    centres = (torch.stack([x, y]) + own[:2]) * cell - centerpoint.REACH
    return labels, torch.stack([scores, *centres, own[2], *own[3:6].exp(), own[7].atan2(own[6])], 1)


@pytest.mark.skipif(not PROGRAM.exists(), reason="it was built without the tests")
def test_the_program_finds_the_boxes_that_torch_does(tmp_path, monkeypatch):
    model, path = network(), tmp_path / "detector.safetensors"
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    words = [path, "--weights", tmp_path / "weights.pt", "--width", 2, "--cells", 96]
    monkeypatch.setattr(sys, "argv", ["centerpoint", *map(str, words)])
    # Untrained layers amplify TF32's rounding past what export allows the file to differ by.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        centerpoint.main()
    files = [tmp_path / f"{seed}.bin" for seed in (1, 2)]
    for seed, file in enumerate(files, start=1):
        scan(seed).numpy().tofile(file)

    result = subprocess.run([PROGRAM, path, *files], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = [line.split() for line in result.stdout.splitlines()[1:]]
    for at in range(2):
        labels, numbers = decoded(model, scan(at + 1))
        best = [line for line in lines if line[0] == str(at)][: len(labels)]
        assert [line[1] for line in best] == [("car", "pedestrian", "cyclist")[x] for x in labels]
        found = torch.tensor([[*map(float, line[2:])] for line in best])
        torch.testing.assert_close(found, numbers, rtol=2e-3, atol=2e-3)


def test_a_float16_detector_takes_float32_points(device):
    model = shaken(centerpoint.CenterPoint(width=2, cells=96, device=device)).half()
    loaded, points = voxact.compile(model, scan(0).to(device)), scan(3).to(device)
    with torch.no_grad():
        for found, expected in zip(loaded(points), model.double()(points), strict=True):
            assert found.dtype == torch.float32
            assert (found - expected).norm() <= 5e-3 * expected.norm()
