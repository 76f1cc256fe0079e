"""The `voxact` command."""

import json
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from command_helpers import COMMAND, assert_best, run
from export_helpers import export_segmenter, shaken

import voxact
import voxact.sparseconvnet as scn
from examples.run_options import has_gpu
from examples.street_scene import simulate


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def scan(folder):
    """Saved as scan.bin. Point 5 is NaN."""
    points = simulate(beams=8, steps=100)[0]
    points[5] = np.nan
    points.tofile("scan.bin")
    return torch.from_numpy(points).double()


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_run_labels_each_point_as_the_model_does(scan, name):
    model, finite = export_segmenter("m"), scan.isfinite().all(1)
    assert "(1 with no label)" in run(f"run m scan.bin -o out.npy --device {name}")
    said = run(f"run m scan.bin -o out.ply --device {name} --dtype float64")
    assert ("without a graph: float64" in said) == (name != "cpu")
    labels, cloud = np.load("out.npy"), voxact.read_cloud("out.ply")
    assert (labels.dtype, labels[5]) == (np.int32, -1)
    assert cloud.select("label")[:, 0].tolist() == labels.tolist()
    torch.testing.assert_close(cloud.values[:, :3], scan[:, :3], rtol=0, atol=0, equal_nan=True)

    voxels = voxact.voxelize(scan[finite, :3], 0.5)
    features = voxels.reduce(torch.nn.functional.pad(scan[finite, 3:], (1, 0), value=1))
    scores = model(voxact.SparseTensor(features.float(), voxels.coordinate_map)).features
    assert_best(labels[finite], scores[voxels.inverse()])


def test_map_coordinates_past_int32_give_the_same_labels(scan):
    export_segmenter("m")
    np.save("near.npy", near := (scan.numpy() * 64).round() / 64)
    np.save("far.npy", near + np.array([2**33, -(2**34), 0, 0]))
    run("run m near.npy far.npy -o out --format npy --fields x,y,z,intensity")
    assert np.array_equal(np.load("out/near.npy"), np.load("out/far.npy"))


def test_a_sparseconvnet_model_gets_the_cloud_within_its_size(scan):
    layers = scn.InputLayer(3, 512, 4), scn.SubmanifoldConvolution(3, 1, 3, 3, True)
    model, finite = shaken(scn.Sequential(*layers, scn.OutputLayer(3))), scan.isfinite().all(1)
    cells = scan[finite, :3].floor().long()
    example = [cells - cells.amin(0), scan[finite, 2:3]]
    voxact.export(model, example, "m", voxel_size=1, fields=["z"])
    run("run m scan.bin -o out.npy")
    assert_best(np.load("out.npy")[finite], model(example))


def test_the_preview_is_a_png_in_the_labels_colours(scan):
    export_segmenter("m")
    run("run m scan.bin -o out.ply --preview")
    run("run m scan.bin --preview named.png -o out.ply")
    data = Path("out.png").read_bytes()
    assert (data[:8], data) == (b"\x89PNG\r\n\x1a\n", Path("named.png").read_bytes())
    width, height = struct.unpack(">II", data[16:24])
    rows = np.frombuffer(zlib.decompress(data[41:-16]), "u1").reshape(height, 1 + 3 * width)
    # To the right of the legend.
    drawn = set(map(tuple, rows[:, 1:].reshape(height, width, 3)[:, 300:].reshape(-1, 3).tolist()))
    colours = voxact.read_cloud("out.ply").select("red", "green", "blue")[6:].tolist()
    assert set(map(tuple, colours)) < drawn


def test_many_clouds_show_progress_and_one_failure_stops_no_other(scan, folder):
    export_segmenter("m")
    Path("bad.ply").write_text("ply\n")
    Path("empty.bin").touch()
    output = run("run m bad.ply scan.bin empty.bin -o out --preview", status=1)
    for part in (
        "[1/3] bad.ply: it is cut",
        "[2/3] scan.bin",
        "[3/3] empty.bin: 0",
        "1 of 3 clouds",
    ):
        assert part in output
    assert {file.name for file in (folder / "out").iterdir()} == {
        "scan.ply",
        "scan.png",
        "empty.ply",
        "empty.png",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m absent.bin -o old.ply", "absent.bin: No such file"),
        ("scan.bin m -o old.ply", "not a safetensors file"),
        ("bare scan.bin -o old.ply", "export it with voxel_size="),
        ("m scan.bin -o old.ply --fields x,y,z,red", 'needs the field "intensity"'),
        ("m scan.bin -o old.ply --fields x,y,z", "--fields has 3 names"),
        ("m scan.bin -o old.ply --preview absent/a.png", "cannot write"),
        ("m scan.bin -o old.ply --format npy", "--format is npy"),
        ("m old.ply -o old.ply", "would overwrite an input"),
        ("m scan.bin scan.bin -o old.ply", "must be a folder"),
        ("m scan.bin ./scan.bin -o out", "or another output"),
        ("m scan.bin -o old.ply --device cuda:99", "CUDA" if not has_gpu() else "cuda:99"),
        ("m scan.bin -o out.pcd", "takes a .ply, .npy, .label, .las or .laz"),
    ],
)
def test_a_failed_run_names_the_cause_and_changes_no_file(line, message, scan, folder):
    export_segmenter("m")
    export_segmenter("bare", voxel_size=None)
    Path("old.ply").write_text("old")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert message in run(f"run {line} --force", status=1)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_check_counts_voxels_and_pairs(folder):
    Path("line.xyz").write_text("0 0 0\n0.1 0 0\n0.5 0 0\n1.5 0 0\nnan 0 0")
    lines = run("check line.xyz --voxel-size 0.5 --levels 2").splitlines()
    assert lines[0] == "line.xyz: 4 points (1 more are not finite) in 3 voxels of 0.5"
    assert [line.split() for line in lines[3:5]] == [
        ["0", "1", "3", "5", "1.7", "3", "3"],
        ["1", "2", "2", "4", "2.0", "-", "-"],
    ]
    assert lines[6].startswith("Verified 4 kernel maps (15 pairs) at the full level")
    assert "must be positive" in run("check line.xyz --voxel-size 0", status=1)


def test_info_describes_a_cloud_and_a_model(scan):
    facts, finite = json.loads(run("info scan.bin --json")), scan[scan.isfinite().all(1), :3]
    assert (facts["points"], facts["not_finite"]) == (len(scan) - 1, 1)
    assert (facts["min"], facts["max"]) == (finite.amin(0).tolist(), finite.amax(0).tolist())
    model = export_segmenter("m.bin")
    facts = json.loads(run("info m.bin --json"))
    # One pass for each convolution, and one for the voxels' means.
    assert facts["passes"] == 1 + sum(isinstance(x, voxact.nn.Conv) for x in model.modules())
    assert "classes:         low, mid, high\n" in run("info m.bin")


def test_doctor_and_usage():
    assert "cpu: float16 ok, bfloat16 ok, float32 ok, float64 ok" in run("doctor")
    assert "doctor" in run("", status=2)
    assert "--device" in run("run m a.bin -o out --device cuda:x", status=2)
    assert "--voxel-size is required" in run("check a.bin", status=2)


def test_it_is_of_the_same_build_as_the_package():
    assert run("--version") == voxact.build_info() + "\n"


@pytest.mark.gpu
def test_doctor_tests_the_gpu():
    assert f"GPU 0, {torch.cuda.get_device_name(0)}:" in run("doctor")


def test_it_links_neither_torch_nor_python():
    libraries = [
        line.split()[0]
        for line in subprocess.check_output(["ldd", COMMAND], text=True).splitlines()
    ]
    assert "libvoxact.so" in libraries
    assert not [name for name in libraries if any(x in name for x in ("torch", "c10", "python"))]
