"""Writes the tests' own files to FOLDER/PARSER/corpus, for scripts/fuzz to start from."""

import sys
from pathlib import Path

import numpy as np
import pytest
from cloud_samples import XYZ, las, las_with_extra_fields, npy, pcd, ply, ptx
from test_cloud_text import SAME

from examples.street_scene import simulate
from voxact._engine.library import decode, ops

HERE = Path(__file__).parent


def exported_models():
    """Every file that the tests of export load. Between them they have each kind of node."""
    found, load = [], ops.load_model

    def keep(path, *more):
        data = Path(decode(path)).read_bytes()
        # As format 1, since a checksum would keep every changed graph from running.
        data = data.replace(b'"voxact.version":"3"', b'"voxact.version":"1"', 1)
        found.append(data.replace(b"voxact.crc32", b"unused.crc32", 1))
        return load(path, *more)

    ops.load_model = keep
    assert pytest.main(["-q", str(HERE / "test_export.py")]) == 0
    return found


def seeds():
    scan = simulate(beams=8, steps=100)[0][:60]
    records = np.rec.fromarrays(XYZ.T, names="x,y,z")
    mixed = np.zeros(2, np.dtype([*records.dtype.descr, ("a", "S3"), ("n", "f4", 3)], align=True))
    return {
        "model": exported_models(),
        "bin": [scan.tobytes(), np.c_[scan, np.arange(60) % 32].astype("f4").tobytes()],
        "las": [las(), las(5, 8, 50), las_with_extra_fields(), las_with_extra_fields(True)],
        "npy": [npy(XYZ), npy(np.asfortranarray(XYZ, ">f4")), npy(records), npy(mixed)],
        "pcd": [pcd(kind) for kind in ("ascii", "binary", "binary_compressed")],
        "ply": [ply(kind) for kind in ("ascii", "binary_little_endian", "binary_big_endian")],
        "ptx": [ptx("1 0 0 0.5", "0 0 0 0.5") + ptx("1 2 3 1")],
        "txt": [text if isinstance(text, bytes) else text.encode() for text in SAME.values()],
    }


if __name__ == "__main__":
    for parser, files in seeds().items():
        corpus = Path(sys.argv[1], parser, "corpus")
        corpus.mkdir(parents=True, exist_ok=True)
        for index, data in enumerate(files):
            (corpus / f"seed_{index}").write_bytes(data)
