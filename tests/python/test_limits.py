"""Past a limit, or where a header claims more than its file holds, the refusal needs no memory."""

import json
import struct

import numpy as np
import pytest
import torch
from cloud_samples import las, npy, pcd, ply
from helpers import K3, assert_baseline_works, line, summed

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from voxact import functional

ROWS = 2**30 + 1


@pytest.fixture(autouse=True)
def _two_gibibytes(cap_memory):
    cap_memory(2**31)


def huge(*shape, dtype=torch.float32):
    """It has one element's memory."""
    return torch.zeros((), dtype=dtype).expand(shape)


def whole(*shape):
    return huge(*shape, dtype=torch.int32)


def one():
    return line([0], [1])


def long_line():
    return line(range(40_000), [1] * 40_000)


PAST = {
    "1073741824": {
        "rows": lambda: voxact.SparseTensor(huge(ROWS, 1), whole(ROWS, 4)),
        "points": lambda: voxact.voxelize(huge(ROWS, 3), 1.0),
        "field": lambda: voxact.PointField(huge(ROWS, 1), huge(ROWS, 4)).voxelize(),
        "ME rows": lambda: ME.SparseTensor(huge(ROWS, 1), whole(ROWS, 4)),
        "ME float rows": lambda: ME.SparseTensor(huge(ROWS, 1), huge(ROWS, 4)),
        "ME field": lambda: ME.TensorField(huge(ROWS, 1), huge(ROWS, 4)).sparse(),
        "ME quantise": lambda: ME.utils.sparse_quantize(huge(ROWS, 3), quantization_size=2),
        "scn rows": lambda: scn.InputLayer(3, 8)([whole(ROWS, 4), huge(ROWS, 1)]),
        "index": lambda: functional.gather(huge(3, 1), whole(ROWS)),
        "segments": lambda: functional.segment_reduce(huge(3, 1), whole(3), ROWS),
        "matrix": lambda: functional.spmm(whole(1), whole(1), huge(1), (ROWS, 1), huge(1, 1)),
        "pairs": lambda: voxact.verify_pairs({0: whole(2, ROWS)}, one().coordinate_map, K3),
        "generated": lambda: summed(long_line(), voxact.KernelShape(31, generative=True)),
        "cells": lambda: functional.to_dense(line([0, 2**30], [1, 2])),
        "ME cells": lambda: ME.SparseTensor(
            huge(2, 1), line([0, 2**30], [1, 2]).coordinates()
        ).dense(),
        "scn cells": lambda: scn.SparseToDense(3, 1)(
            scn.InputLayer(3, 2048)([whole(1, 4), huge(1, 1)])
        ),
        "from cells": lambda: functional.from_dense(huge(1, 1, ROWS)),
    },
    "1 to 6": {
        "axes": lambda: voxact.SparseTensor(huge(1, 1), whole(1, 8)),
        "many axes": lambda: voxact.SparseTensor(huge(1, 1), whole(1, 2**31)),
        "layer axes": lambda: voxact.nn.Conv(1, 1, dimension=30),
        "ME axes": lambda: ME.MinkowskiConvolution(1, 1, 3, dimension=30),
        "scn axes": lambda: scn.SubmanifoldConvolution(30, 1, 1, 3, False),
    },
    "32768 offsets": {
        "offsets": lambda: voxact.kernel_map(one().coordinate_map, voxact.KernelShape(33)),
        "layer offsets": lambda: voxact.nn.Conv(1, 1, 2000),
        "ME offsets": lambda: ME.MinkowskiConvolution(1, 1, 2000, dimension=3),
        "scn offsets": lambda: scn.SubmanifoldConvolution(3, 1, 1, 1999, False),
        "scn strided offsets": lambda: scn.Convolution(3, 1, 1, 2000, 2000, False),
    },
    "1048576": {
        "channels in": lambda: functional.conv(
            one().with_features(huge(1, 2**31)), huge(27, 2**31, 1), K3
        ),
        "channels out": lambda: functional.conv(one(), huge(27, 1, 2**31), K3),
        "pooled channels": lambda: functional.pool(one().with_features(huge(1, 2**31)), K3, "max"),
    },
}


@pytest.mark.parametrize(
    ("limit", "call"),
    [
        pytest.param(limit, call, id=name)
        for limit, calls in PAST.items()
        for name, call in calls.items()
    ],
)
def test_a_call_past_a_limit_names_it(limit, call):
    with pytest.raises(ValueError, match=limit):
        call()
    assert_baseline_works()


def changed(data, at, layout, *values):
    return data[:at] + struct.pack(layout, *values) + data[at + struct.calcsize(layout) :]


def claiming(data, count):
    return data.replace(b"HEIGHT 3", b"HEIGHT %d" % count).replace(
        b"POINTS 3", b"POINTS %d" % count
    )


PACKED = claiming(pcd("binary_compressed"), 10**8)
PACKED_SIZES = PACKED.index(b"compressed\n") + 11
CLOUDS = {
    "vertices.ply": ply("binary_big_endian").replace(b"vertex 3", b"vertex 2000000000"),
    "text.ply": ply("ascii").replace(b"vertex 3", b"vertex 2000000000"),
    "faces.ply": ply("binary_big_endian").replace(b"face 1", b"face 2000000000"),
    "list.ply": ply("ascii").replace(b"2 0 1\n", b"2 0 1\n200 1 2000000000 "),
    "points.pcd": claiming(pcd("binary"), 10**9),
    "text.pcd": claiming(pcd("ascii"), 10**9),
    "values.pcd": pcd("binary").replace(b"COUNT 1 1 1 3 1 2", b"COUNT 1 1 1 3 1 2000000000"),
    "packed.pcd": changed(PACKED, PACKED_SIZES, "<I", 2**32 - 1),
    "expanded.pcd": changed(PACKED, PACKED_SIZES + 4, "<I", 35 * 10**8),
    "points.las": changed(las(), 107, "<I", 2**32 - 1),
    "long.las": changed(las(4, 7, 50), 247, "<Q", 2**62),
    "start.las": changed(las(), 96, "<I", 2**32 - 1),
    "rows.npy": npy(np.zeros((1, 3))).replace(b"(1, 3), }" + b" " * 9, b"(2000000000, 3), }"),
    "columns.npy": npy(np.zeros((0, 3))).replace(b"(0, 3), }" + b" " * 9, b"(0, 2000000000), }"),
    "header.npy": b"\x93NUMPY\2\0\xff\xff\xff\xff{",
    "count.pts": b"2000000000\n1 2 3\n",
    "columns.txt": b"1 " * 10**6,
}


@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_that_claims_too_much_is_refused(name, tmp_path):
    (tmp_path / name).write_bytes(CLOUDS[name])
    with pytest.raises(
        ValueError, match=f"{name}: .*(short|too few|there are|4096|damaged|transpose|past the end)"
    ):
        voxact.read_cloud(tmp_path / name)


def with_length(header):
    return struct.pack("<Q", len(header)) + header.encode()


def with_graph(graph, **tensors):
    metadata = {"voxact.version": "1", "voxact.graph": graph}
    return with_length(json.dumps({"__metadata__": metadata, **tensors}))


def with_nodes(nodes):
    return with_graph(f'{{"dimension":3,"channels":1,"dtype":"float32","nodes":[{nodes}]}}')


MODELS = {
    "cut short within its header": lambda: struct.pack("<Q", 2**62) + b"{}",
    "cut short: a tensor ends at byte 4000000000": lambda: with_graph(
        "{}", w={"dtype": "F32", "shape": [10**9], "data_offsets": [0, 4 * 10**9]}
    ),
    "limit is 16777216": lambda: with_length("{" + " " * 2**24 + "}"),
    "header has more than the limit of 2097152": lambda: with_length('{"":' + "[" * (2**24 - 4)),
    "graph has more than the limit of 2097152": lambda: with_nodes("0," * 8 * 10**6 + "0"),
    "65537 nodes, but the limit is 65536": lambda: with_nodes("0," * 2**16 + "0"),
}


@pytest.mark.parametrize("message", MODELS)
def test_a_model_that_claims_too_much_is_refused(message, tmp_path):
    (tmp_path / "model").write_bytes(MODELS[message]())
    with pytest.raises(ValueError, match=message):
        voxact.load(tmp_path / "model")


def test_a_file_larger_than_memory_is_reported_as_that(tmp_path):
    with (tmp_path / "sparse.bin").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(
        torch.OutOfMemoryError, match=r"sparse.bin: out of memory .* 4294967296 bytes"
    ):
        voxact.read_cloud(tmp_path / "sparse.bin", columns=4)
