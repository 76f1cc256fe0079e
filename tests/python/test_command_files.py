"""The command destroys nothing that it did not write, and leaves nothing half written."""

import json
import os
import resource
import signal
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from command_helpers import COMMAND, run
from export_helpers import cells

import voxact

OUTPUTS = ["out.ply", "out.npy", "out.png", "out.laz"]


def export(layer, **options):
    example = voxact.SparseTensor(*cells(channels=1))
    voxact.export(layer.double().eval(), example, "m", voxel_size=0.1, fields=["z"], **options)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With a model `m` and a cloud scan.npy."""
    monkeypatch.chdir(tmp_path)
    export(voxact.nn.Conv(1, 4))
    np.save("scan.npy", np.random.default_rng(0).random((2000, 3)))


def writing(name):
    target = f"with.ply --preview {name}" if name.endswith(".png") else name
    return f"run m scan.npy --device cpu -o {target}"


def contents():
    return {file.name: file.read_bytes() for file in Path().iterdir() if file.is_file()}


@pytest.mark.parametrize("name", OUTPUTS)
def test_it_replaces_its_own_output_and_keeps_the_mode(name):
    run(writing(name))
    for mode in (0o600, 0o664):
        earlier = Path(name).read_bytes()
        np.save("scan.npy", np.load("scan.npy")[:-500])
        Path(name).chmod(mode)
        run(writing(name))
        assert Path(name).read_bytes() != earlier
        assert Path(name).stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("name", OUTPUTS)
def test_any_other_file_needs_force(name):
    run(writing(name))
    own = Path(name).read_bytes()
    edited = own[:200] + bytes([own[200] ^ 1]) + own[201:]
    for data in (b"", Path("scan.npy").read_bytes(), edited, own + b"more"):
        Path(name).write_bytes(data)
        before = contents()
        assert "replace it with --force" in run(writing(name), status=1)
        assert contents() == before
    run(writing(name) + " --force")
    assert Path(name).read_bytes() == own


def test_one_foreign_file_stops_a_batch_before_it_starts():
    np.save("second.npy", np.load("scan.npy"))
    Path("second.png").write_text("a photograph")
    before = contents()
    assert "second.png exists" in run("run m scan.npy second.npy -o . --preview", status=1)
    assert contents() == before


def test_it_writes_through_a_link_by_the_same_rules():
    Path("out.ply").symlink_to("kept.ply")
    for _ in range(2):
        run(writing("out.ply"))
    assert Path("out.ply").is_symlink()
    assert len(voxact.read_cloud("kept.ply").values) == 2000
    Path("kept.ply").write_text("mine")
    assert "--force" in run(writing("out.ply"), status=1)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("would overwrite an input", lambda name: os.symlink("scan.npy", name)),
        ("would overwrite an input", lambda name: os.link("m", name)),
        ("not a regular file", os.mkfifo),
        ("symbolic links", lambda name: os.symlink(name, name)),
    ],
)
def test_force_spares_inputs_and_special_files(message, make):
    make("out.npy")
    before = contents()
    assert message in run(writing("out.npy") + " --force", status=1)
    assert contents() == before


def test_the_stamp_leaves_each_format_valid():
    run("run m scan.npy -o out.npy --preview")
    assert np.load("out.npy", mmap_mode="r").shape == (2000,)
    data, kinds = Path("out.png").read_bytes()[8:], []
    while data:
        end = 8 + int.from_bytes(data[:4], "big")
        assert data[end : end + 4] == struct.pack(">I", zlib.crc32(data[4:end]))
        kinds.append(data[4:8])
        data = data[end + 4 :]
    assert kinds == [b"IHDR", b"IDAT", b"tEXt", b"IEND"]


def limit(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


def test_a_file_size_limit_is_an_error_that_leaves_nothing():
    before = contents()
    assert "File too large" in run(writing("out.ply"), 1, **limit(resource.RLIMIT_FSIZE, 9000))
    assert contents() == before


def signalled_while_writing(number, disposition):
    """The exit status. The command is stopped while its partial file exists, and signalled then."""
    np.save("big.npy", np.zeros((500_000, 3), "f4"))
    words = [COMMAND, "run", "m", "big.npy", "-o", "out.ply", "--preview", "--device", "cpu"]
    for _ in range(20):
        child = subprocess.Popen(words, preexec_fn=lambda: signal.signal(number, disposition))
        while child.poll() is None and not any(Path().glob(".*.partial")):
            pass
        child.send_signal(signal.SIGSTOP)
        if child.returncode is None:
            os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        caught = any(Path().glob(".*.partial"))
        child.send_signal(number if caught else signal.SIGKILL)
        child.send_signal(signal.SIGCONT)
        child.wait()
        if caught:
            return child.returncode
    pytest.fail("the command was never seen writing")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_and_leaves_no_partial_file(number):
    assert signalled_while_writing(number, signal.SIG_DFL) == -number
    assert not list(Path().glob(".*"))


def test_a_signal_that_was_ignored_stays_so():
    assert signalled_while_writing(signal.SIGHUP, signal.SIG_IGN) == 0


def test_it_carries_on_after_running_out_of_memory():
    export(torch.nn.Sequential(voxact.nn.Conv(1, 8192, 1), voxact.nn.InstanceNorm(8192)))
    np.save("big.npy", np.random.default_rng(0).random((200_000, 3)) * 100)
    line = "run m big.npy scan.npy -o out --format npy --device cpu"
    output = run(line, status=1, **limit(resource.RLIMIT_DATA, 4 << 30))
    assert "[1/2] big.npy: " in output
    assert "memory" in output
    assert os.listdir("out") == ["scan.npy"]


def test_class_names_stay_intact_and_inert():
    names = ["road", "traffic sign", "建物", "Straße", "a\nelement face 1", "\x1b[31m\x9b\u202e"]
    names += ["a, b", "=1+1", '"road"', "end_header", "", " road"]
    export(voxact.nn.Conv(1, len(names)), classes=names)
    run("run m scan.npy -o out.ply --preview")
    header = Path("out.ply").read_bytes().partition(b"end_header")[0].decode("ascii")
    written = [x.split(" ", 3)[3] for x in header.splitlines() if x.startswith("comment label")]
    assert written[:2] == names[:2]
    assert [json.loads(name) for name in written[2:]] == names[2:]
    assert len(voxact.read_cloud("out.ply").values) == 2000

    assert json.loads(run("info m --json"))["classes"] == names
    line = run("info m").splitlines()[-1]
    assert line.isprintable()
    assert 'road, traffic sign, 建物, Straße, "a\\nelement face 1"' in line
    assert '"a, b", "=1+1"' in line
