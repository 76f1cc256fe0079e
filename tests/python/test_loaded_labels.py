"""A loaded model shows what its file says of clouds, and labels them as the model does."""

import numpy as np
import pytest
import torch
from command_helpers import run
from export_helpers import cells, export_segmenter

import voxact


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.device("cpu"):
        return export_segmenter("m")


def test_it_shows_its_settings(model):
    loaded = voxact.load("m")
    assert isinstance(loaded, voxact.LoadedModel)
    assert (loaded.voxel_size, loaded.fields) == (0.5, ["1", "intensity"])
    assert (loaded.classes, loaded.alignment) == (["low", "mid", "high"], (4, 4, 4))
    bare = voxact.compile(model, voxact.SparseTensor(*cells(channels=2, dtype=torch.float32)))
    assert (bare.voxel_size, bare.fields, bare.classes) == (None, [], [])
    with pytest.raises(ValueError, match="export it with voxel_size= and fields="):
        bare.label(torch.rand(9, 3))


def test_every_form_of_a_cloud_gets_the_models_labels_and_scores(model, device):
    points = torch.rand(700, 4, device="cpu") * torch.tensor([6, 6, 6, 1], device="cpu")
    np.savetxt("scan.csv", points.numpy(), delimiter=",", header="x,y,z,intensity", comments="")
    with torch.device("cpu"):
        voxels = voxact.voxelize(points[:, :3].double(), 0.5)
        features = voxels.reduce(torch.column_stack([torch.ones(700), points[:, 3]]))
        expected = model(voxact.SparseTensor(features, voxels.coordinate_map)).features
        expected = expected[voxels.inverse()].detach()
    loaded = voxact.load("m")
    torch.testing.assert_close(loaded.scores(points, device=device), expected, atol=1e-4, rtol=1e-4)
    labels = loaded.label(points.to(device), device=device)
    assert torch.equal(labels, loaded.scores(points, device=device).argmax(1).int())
    assert len(labels.unique()) > 1
    for cloud, options in (
        ("scan.csv", {}),
        (voxact.read_cloud("scan.csv"), {}),
        (points.numpy(), {}),
        (points.flip(1), {"fields": ["Intensity", "z", "y", "x"]}),
        (points * points.new_tensor([1, 1, 1, 256]), {"scales": {"intensity": 1 / 256}}),
    ):
        assert torch.equal(loaded.label(cloud, device=device, **options), labels)
    run(f"run m scan.csv -o out.npy --device {device}")
    assert np.array_equal(np.load("out.npy"), labels)
    assert loaded.label(points[:0], device=device).shape == (0,)


def test_a_model_of_one_channel_has_scores_but_no_labels(tmp_path):
    x = voxact.SparseTensor(*cells(channels=1, dtype=torch.float32))
    voxact.export(voxact.nn.Conv(1, 1).eval(), x, tmp_path / "m", voxel_size=1, fields=["z"])
    assert voxact.load(tmp_path / "m").scores(torch.rand(9, 3)).shape == (9, 1)
    with pytest.raises(ValueError, match="one score"):
        voxact.load(tmp_path / "m").label(torch.rand(9, 3))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cloud": "missing.ply"}, FileNotFoundError, "missing.ply"),
        ({"cloud": np.ones((5, 3))}, ValueError, r"columns \['x', 'y', 'z', 'intensity'\]"),
        ({"cloud": np.full((5, 4), 999.0)}, ValueError, "another scale"),
        ({"fields": ["x", "y", "a", "b"]}, ValueError, "must name x, y and z"),
        ({"memory": "plenty"}, ValueError, 'like "2G"'),
        ({"memory": 0}, ValueError, "memory must be positive"),
        ({"tile_points": 1.5}, TypeError, "tile_points must be an integer"),
        ({"scales": {"intensity": float("nan")}}, ValueError, "the scale of 'intensity' is nan"),
        ({"device": "meta"}, ValueError, "not on meta"),
    ],
)
def test_bad_arguments_are_named(model, options, error, message):
    with pytest.raises(error, match=message):
        voxact.load("m").label(**{"cloud": np.ones((5, 4))} | options)
