from pathlib import Path

import pytest
import torch

import voxact
from benchmarks import baseline
from benchmarks.accuracy import TOLERANCE, lively, paths_for, relative_error
from examples.street_scene import simulate
from voxact.models import MinkUNet

DATA = Path(__file__).parent / "data"
SMALL = {"stem": 3, "encoder": (4, 5), "decoder": (4, 2)}


def make_model(device, **options):
    with torch.device("cpu"):
        return lively(MinkUNet(**options)).to(device)


def voxelised(points, device, size):
    points = torch.from_numpy(points).to(device)
    voxels = voxact.voxelize(points[:, :3], size)
    return voxels.reduce(points), voxels.coordinate_map.coordinates()


def street(device):
    return voxelised(simulate(beams=12, steps=150)[0], device, 0.4)


def reference(model, features, coordinates):
    state = {name: tensor.double() for name, tensor in model.state_dict().items()}
    return baseline.MinkUNet(state)(features.double(), coordinates)


@torch.no_grad()
def check_every_path(device, features, coordinates, dtypes, runs):
    """The reference has the float32 weights and features, so their rounding counts as error."""
    expected = reference(make_model(device), features, coordinates)
    for dtype in dtypes:
        model = make_model(device).to(dtype)

        def infer(model=model, dtype=dtype):
            return model(voxact.SparseTensor(features.to(dtype), coordinates)).features

        with voxact.trace() as records:
            infer()
        taken = {paths_for(device, dtype)[0]}
        if taken == {"wgmma"} and dtype == torch.float32:
            taken.add("mma_sync")  # For the narrow layers.
        assert {record.path for record in records} == taken
        for path in paths_for(device, dtype):
            with voxact.options(path=path):
                first = infer()
                error = relative_error(first, expected)
                print(f"{device} {path} {dtype}: error {error:.1e}, {runs} runs")
                assert error <= TOLERANCE[dtype], (path, dtype)
                assert all(torch.equal(infer(), first) for _ in range(runs - 1)), (path, dtype)


def test_every_path_matches_float64_on_a_simulated_scan(device):
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    check_every_path(device, *street(device), dtypes, 2)


@pytest.mark.large
def test_every_path_matches_float64_on_a_real_scan(device, kitti_path):
    cloud = voxelised(voxact.read_cloud(kitti_path).values.float().numpy(), device, 0.05)
    runs = 20 if device.type == "cuda" else 1
    check_every_path(device, *cloud, [torch.float16, torch.float32], runs)


@torch.no_grad()
def test_the_deepest_layer_shows_in_the_result():
    """Otherwise the tests above could not see a fault in it."""
    model, cloud = make_model("cpu"), street("cpu")
    expected = reference(model, *cloud)
    model.encoder[-1].second.first.conv.weight.neg_()
    assert relative_error(reference(model, *cloud), expected) > 4 * TOLERANCE[torch.float16]


@torch.no_grad()
def test_twenty_runs_give_the_same_bits_with_any_threads(device):
    model, cloud = (
        make_model(device, **SMALL),
        voxelised(simulate(beams=32, steps=400)[0], device, 0.2),
    )
    threads = torch.get_num_threads()
    for path in paths_for(device, torch.float32):
        results = []
        try:
            for run in range(20):
                torch.set_num_threads(8 if run % 2 else 1)
                with voxact.options(path=path):
                    results.append(model(voxact.SparseTensor(*cloud)).features)
        finally:
            torch.set_num_threads(threads)
        assert all(torch.equal(result, results[0]) for result in results)


def test_has_the_layers_of_the_published_network():
    model = MinkUNet()
    sizes = [module.shape.size for module in model.modules() if isinstance(module, voxact.nn.Conv)]
    assert (sizes.count(3), sizes.count(2), sizes.count(1)) == (34, 8, 7 + 1)
    assert sum(isinstance(module, voxact.nn.BatchNorm) for module in model.modules()) == 49


def test_gives_the_same_bits_in_every_mode_of_autograd_and_verification(device):
    model, cloud = make_model(device), street(device)
    expected = model(voxact.SparseTensor(*cloud)).features
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(model(voxact.SparseTensor(*cloud)).features, expected)
    with voxact.options(verification="full"):
        assert torch.equal(model(voxact.SparseTensor(*cloud)).features, expected)


@torch.no_grad()
def test_runs_under_autocast(device):
    model, cloud = make_model(device), street(device)
    with torch.autocast(device.type, torch.float16):
        scores = model(voxact.SparseTensor(*cloud)).features
    assert scores.dtype == torch.float16
    assert relative_error(scores, reference(model, *cloud)) < TOLERANCE[torch.float16]


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_takes_no_points(device, training):
    x = voxact.SparseTensor(torch.ones(0, 4), torch.ones(0, 4))
    assert make_model(device, **SMALL).train(training)(x).features.shape == (0, 19)


@torch.no_grad()
def test_a_checkpoint_of_format_1_still_gives_its_scores(device):
    saved = torch.load(DATA / "checkpoint_v1.pt", map_location=device)
    model = MinkUNet(classes=2, **SMALL).eval()
    model.load_state_dict(saved["state"])
    scores = model(voxact.SparseTensor(saved["features"], saved["coordinates"])).features
    assert relative_error(scores, saved["scores"]) < 1e-5
