"""Clouds on a pipe, and labels as PLY and as SemanticKITTI's files."""

import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from cloud_samples import las_with_extra_fields, npy, pcd, ply, ptx
from command_helpers import COMMAND, run
from export_helpers import export_segmenter

import voxact
from examples.street_scene import simulate

SCAN = simulate(beams=8, steps=100)[0]
SCAN[5] = np.nan


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    export_segmenter(path := tmp_path_factory.mktemp("model") / "m", fields=["1", "z"])
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    Path("m").symlink_to(model)
    SCAN.tofile("scan.bin")


def labels_of(cloud, options=""):
    run(f"run m {cloud} -o labels.npy {options}")
    return np.load("labels.npy")


PIPED = {
    "a.bin": SCAN.tobytes(),
    "a.npy": npy(SCAN),
    "a.ply": ply("ascii"),
    "a.pcd": pcd("binary_compressed"),
    "a.las": las_with_extra_fields(extended=True),
    "a.csv": "x;y;z\n1,5;2;3\n4;5;6\n".encode("utf-16"),
    "a.xyz": b"1 2 3\n4 5 6\n",
    "a.ptx": ptx("1 2 3 1"),
}


@pytest.mark.parametrize("name", PIPED)
def test_a_cloud_on_a_pipe_gives_what_its_file_gives(name):
    Path(name).write_bytes(PIPED[name])
    run(f"run m {name} -o file.ply")
    words = [COMMAND, "run", "m", "/dev/stdin" if name == "a.ply" else "-", "-o", "pipe.ply"]
    words += ["--input-format", "ptx"] * (name == "a.ptx")
    subprocess.run(words, input=PIPED[name], check=True, env=os.environ | {"TMPDIR": "."})
    assert Path("pipe.ply").read_bytes() == Path("file.ply").read_bytes()
    assert sorted(os.listdir()) == sorted([name, "file.ply", "m", "pipe.ply", "scan.bin"])


def test_a_pipe_that_is_empty_or_cut_short_is_refused():
    assert "/dev/stdin: it is empty" in run("run m - -o out.npy", 1, input="")
    assert "too few values" in run("run m - -o out.npy", 1, input=ply("ascii").decode()[:-30])
    assert "a terminal or a device" in run("info /dev/null", 1)
    assert "set TMPDIR" in run("info -", 1, input="1 2 3", env={"TMPDIR": "absent"})


def test_python_reads_a_named_pipe():
    os.mkfifo("pipe")
    (writer := threading.Thread(target=Path("pipe").write_bytes, args=[npy(SCAN)])).start()
    np.testing.assert_array_equal(voxact.read_cloud("pipe").values, SCAN)
    writer.join()


def test_the_number_of_threads_changes_no_label():
    one, five = (labels_of("scan.bin", f"--device cpu --threads {n}") for n in (1, 5))
    assert np.array_equal(one, five)
    assert "--threads" in run("run m scan.bin -o out.npy --threads 0", status=2)


def test_semantic_kitti_labels_are_indices_or_codes():
    labels = labels_of("scan.bin")
    run("run m scan.bin -o out --format label")
    assert np.fromfile("out/scan.label", "<u4").tolist() == (labels % 65536).tolist()
    run("run m scan.bin -o coded.label --codes 40,10,252")
    assert np.fromfile("coded.label", "<u4").tolist() == np.take([40, 10, 252, 0], labels).tolist()
    assert (
        labels_of("scan.bin", "--codes 7,8,9").tolist() == np.take([7, 8, 9, -1], labels).tolist()
    )


def test_a_label_file_is_replaced_only_if_it_is_the_commands_own():
    Path("truth.label").write_bytes(bytes(4 * len(SCAN)))
    assert "--force" in run("run m scan.bin -o truth.label", status=1)
    run("run m scan.bin -o out.label")
    if not os.listxattr("out.label"):
        pytest.skip("files here have no extended attributes")
    run("run m scan.bin -o out.label")
    Path("out.label").write_bytes(bytes(4 * len(SCAN)))
    assert "--force" in run("run m scan.bin -o out.label", status=1)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ("1,2", "has 2 codes, but the model has 3 classes"),
        ("low=1,mid=2", "no code for the class high"),
        ("low=1,0=2", "two codes for the class low"),
        ("low=1,tree=2", "names tree, which is neither"),
        ("low=1,2,3", "must be like"),
        ("1,2,-3", "must be like"),
        ("1,2,65536", "does not fit a .label file"),
    ],
)
def test_wrong_codes_are_named(codes, message):
    assert message in run(f"run m scan.bin -o out.label --codes {codes}", status=1)


def vertices_of(cloud):
    plyfile = pytest.importorskip("plyfile")
    run(f"run m {cloud} -o out.ply")
    vertices = plyfile.PlyData.read("out.ply", mmap=False)["vertex"].data
    assert vertices["label"].tolist() == labels_of(cloud).tolist()
    return vertices


def test_a_ply_keeps_the_names_and_types_of_a_plys_fields():
    plyfile = pytest.importorskip("plyfile")
    kept = [("scalar_Intensity", "f4"), ("red", "u1"), ("ring", "i2"), ("time", "f8")]
    before = np.zeros(50, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("label", "u2"), *kept])
    for name in before.dtype.names:
        before[name] = 100 * np.random.default_rng(len(name)).random(50)
    plyfile.PlyData([plyfile.PlyElement.describe(before, "vertex")], byte_order=">").write("in.ply")
    after = vertices_of("in.ply")
    colour = [(f"label_{name}", "u1") for name in ("red", "green", "blue")]
    place = [(name, "f8") for name in "xyz"]
    assert after.dtype == [*place, ("label", "i4"), *colour, ("input_label", "u2"), *kept]
    for name in before.dtype.names:
        assert np.array_equal(after[name.replace("label", "input_label")], before[name])


@pytest.mark.parametrize("name", PIPED)
def test_a_ply_keeps_the_fields_of_every_format(name):
    Path(name).write_bytes(PIPED[name])
    before, after = voxact.read_cloud(name), vertices_of(name)
    names = ("x", "y", "z", *(before.spellings if name == "a.ply" else before.fields)[3:])
    np.testing.assert_array_equal(np.transpose([after[x] for x in names]), before.values)


def test_a_plys_header_survives_any_name_and_colours_in_text_become_bytes():
    Path("in.csv").write_text("x,y,z,R,G,B,end_header,Wave length\n1,2,3,0,128,255,7,8\n")
    after = vertices_of("in.csv")
    assert after.dtype.names[7:] == ("red", "green", "blue", "end-header", "wave_length")
    assert (after["green"].dtype, after[0].tolist()[7:]) == (np.uint8, (0, 128, 255, 7, 8))
