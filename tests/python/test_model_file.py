"""The file that export writes, and what loading refuses."""

import json
from pathlib import Path

import pytest
import torch
from export_helpers import cells, export_segmenter

import voxact

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    export_segmenter(path := tmp_path_factory.mktemp("model") / "model.safetensors")
    return path


def test_the_safetensors_library_reads_it(saved):
    with pytest.importorskip("safetensors").safe_open(saved, "pt") as file:
        graph = json.loads(file.metadata()["voxact.graph"])
        first = next(node for node in graph["nodes"] if node["op"] == "conv")
        assert file.get_tensor(first["weight"]).shape == (27, 2, 4)
        assert (file.metadata()["voxact.version"], graph["fields"]) == ("3", ["1", "intensity"])


@pytest.mark.parametrize("name", ["minkowski", "sparseconvnet"])
def test_the_first_format_still_runs(name):
    inputs, expected = torch.load(DATA / "exported_v1.pt")[name]
    found = voxact.load(DATA / f"{name}_v1.safetensors")(*inputs)
    torch.testing.assert_close(found, expected)


def test_the_second_format_still_runs():
    inputs, expected = torch.load(DATA / "exported_v2.pt")
    torch.testing.assert_close(voxact.load(DATA / "native_v2.safetensors")(*inputs), expected)


def test_the_third_format_still_runs():
    inputs, expected = torch.load(DATA / "exported_v3.pt")
    torch.testing.assert_close(voxact.load(DATA / "minkowski_v3.safetensors")(*inputs), expected)


def first(graph, op):
    return next(node for node in graph["nodes"] if node["op"] == op)


def weight(header, graph):
    return header[first(graph, "conv")["weight"]]


def as_format_1(header):
    del header["__metadata__"]["voxact.crc32"]
    header["__metadata__"]["voxact.version"] = "1"
    return header["__metadata__"]


CHANGES = {
    "format 4, which is newer": lambda h, g: h["__metadata__"].update({"voxact.version": "4"}),
    "no Voxact graph": lambda h, g: h["__metadata__"].pop("voxact.version"),
    "how Python calls it": lambda h, g: as_format_1(h).update({"voxact.python": "[]"}),
    "it has no checksum": lambda h, g: h["__metadata__"].pop("voxact.crc32"),
    "do not match its checksum": lambda h, g: g.update(voxel_size=0.7),
    r"is not \[low, high\]": lambda h, g: g["ranges"].update(intensity=[1, 0]),
    "is not one of its fields": lambda h, g: g["ranges"].update(red=[0, 1]),
    "but lies at bytes": lambda h, g: weight(h, g).update(shape=[2**40, 2**40, 4]),
    r"shape \(27, 4, 2\), which does not fit": lambda h, g: weight(h, g).update(shape=[27, 4, 2]),
    "overlap": lambda h, g: h.update(twin=weight(h, g)),
    "not one of: F16": lambda h, g: weight(h, g).update(dtype="I32"),
    "which the file lacks": lambda h, g: first(g, "conv").update(weight="absent"),
    '"attention", which this version': lambda h, g: first(g, "relu").update(op="attention"),
    "is 999, not a whole number from 0": lambda h, g: first(g, "relu").update(inputs=[999]),
    "needs features as its input 0": lambda h, g: first(g, "relu").update(inputs=[0]),
    "lie on different rows": lambda h, g: first(g, "add")["inputs"].__setitem__(
        0, g["nodes"].index(first(g, "conv"))
    ),
    "more than 32768 offsets": lambda h, g: first(g, "conv")["kernel"].update(size=[999]),
    '"dimension" of the graph is 7': lambda h, g: g.update(dimension=7),
    "is not features": lambda h, g: g.update(outputs=[0]),
    "2 names for 3 channels": lambda h, g: g["classes"].pop(),
}


@pytest.mark.parametrize("message", CHANGES)
def test_an_inconsistent_file_is_refused_with_the_cause(message, saved, tmp_path):
    data = saved.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    graph = json.loads(header["__metadata__"]["voxact.graph"])
    CHANGES[message](header, graph)
    header["__metadata__"]["voxact.graph"] = json.dumps(graph)
    text = json.dumps(header).encode()
    (tmp_path / "changed").write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
    with pytest.raises(ValueError, match=f"changed: .*{message}"):
        voxact.load(tmp_path / "changed")


def test_a_changed_bit_in_any_tensor_is_noticed(saved, tmp_path):
    data = saved.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:end]).items():
        if name != "__metadata__":
            changed = bytearray(data)
            changed[end + entry["data_offsets"][0]] ^= 1
            (tmp_path / "changed").write_bytes(changed)
            with pytest.raises(ValueError, match="do not match its checksum"):
                voxact.load(tmp_path / "changed")


def test_a_copy_that_the_safetensors_library_wrote_opens(saved, tmp_path):
    library = pytest.importorskip("safetensors.torch")
    with library.safe_open(saved, "pt") as file:
        library.save_file(library.load_file(saved), tmp_path / "copy", file.metadata())
    x = voxact.SparseTensor(*cells(channels=2, dtype=torch.float32))
    assert voxact.load(tmp_path / "copy")(x).features.equal(voxact.load(saved)(x).features)


def test_other_files_are_refused(saved, tmp_path):
    deep = b'{"__metadata__":' + b"[" * 10**6 + b"]" * 10**6 + b"}"
    for message, data in {
        "cut short": saved.read_bytes()[:-1],
        "1 bytes follow": saved.read_bytes() + b"\0",
        "not a safetensors file": (DATA / "checkpoint_v1.pt").read_bytes(),
        "is not an object": len(deep).to_bytes(8, "little") + deep,
    }.items():
        (tmp_path / "other").write_bytes(data)
        with pytest.raises(ValueError, match=message):
            voxact.load(tmp_path / "other")
