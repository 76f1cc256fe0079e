"""A graph as it is recorded, and its file. docs/model-format.md describes both."""

import json
import zlib
from typing import Any, BinaryIO

import torch
from torch import Tensor

from voxact._tape import Node
from voxact._tape.values import same_attributes

FORMAT_VERSION = 3
DTYPES = {torch.float16: "F16", torch.bfloat16: "BF16", torch.float32: "F32", torch.float64: "F64"}


def needed_for(outputs: list[Node], nodes: list[Node]) -> list[Node]:
    """In their order, and beginning with the points whether or not they are needed."""
    needed = {nodes[0], *outputs}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def first_difference(first: list[Node], second: list[Node]) -> Node | None:
    twin_of = dict(zip(first, second, strict=False))
    for a, b in twin_of.items():
        wired = a.op == b.op and tuple(twin_of[x] for x in a.inputs) == b.inputs
        if not wired or not same_attributes(a, b):
            return a
    return None if len(first) == len(second) else max(first, second, key=len)[len(twin_of)]


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.contiguous().flatten().view(torch.uint8)


def _checksum(texts: list[str], tensors: dict[str, Tensor]) -> str:
    total = sum(zlib.crc32(text.encode()) for text in texts)
    for name, x in tensors.items():
        total += zlib.crc32(_bytes(x).numpy().data, zlib.crc32((name + DTYPES[x.dtype]).encode()))
    return str(total)


def write(
    file: BinaryIO,
    nodes: list[Node],
    outputs: list[Node],
    settings: dict[str, Any],
    calling: Any,
    dtypes: dict[Node, str],
) -> None:
    """`dtypes` has those of the nodes that do not run in the graph's."""
    index = {node: number for number, node in enumerate(nodes)}
    tensors: dict[str, Tensor] = {}
    entries = []
    for number, node in enumerate(nodes):
        entry = {"op": node.op, "inputs": [index[x] for x in node.inputs], **node.attributes}
        if node in dtypes:
            entry["dtype"] = dtypes[node]
        for key, value in node.attributes.items():
            if isinstance(value, Tensor):
                entry[key] = name = f"{number}.{key}"
                tensors[name] = value
        entries.append(entry)
    graph = {**settings, "nodes": entries, "outputs": [index[node] for node in outputs]}
    texts = [json.dumps(graph, separators=(",", ":"), allow_nan=False), json.dumps(calling)]
    header: dict[str, Any] = {
        "__metadata__": {
            "voxact.version": str(FORMAT_VERSION),
            "voxact.graph": texts[0],
            "voxact.python": texts[1],
            "voxact.crc32": _checksum(texts, tensors),
        }
    }
    # The widest elements come first, so that each tensor is aligned.
    names = [name for size in (8, 4, 2) for name, x in tensors.items() if x.itemsize == size]
    end = 0
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        header[name] = {
            "dtype": DTYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        file.write(_bytes(tensors[name]).numpy().data)


def read_graph(file: BinaryIO) -> dict[str, Any]:
    """As it is stored, from a file that the engine has validated."""
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    graph: dict[str, Any] = json.loads(header["__metadata__"]["voxact.graph"])
    return graph
