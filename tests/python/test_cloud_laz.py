"""LAZ reads as the LAS that it was made from, and a damaged one is refused."""

import io
import json
import shutil
import struct
import subprocess

import numpy as np
import pytest
from command_helpers import COMMAND
from las_samples import lazrs, survey

import voxact


def packed(las):
    las.write(stream := io.BytesIO(), do_compress=True)
    return stream.getvalue()


def start_of(data):
    return struct.unpack_from("<I", data, 96)[0]


def in_uneven_chunks(las, counts):
    """As COPC has them."""
    las.evlrs = None
    data, layout = packed(las), las.header.point_format
    settings = lazrs.LazVlr.new_for_compression(layout.id, layout.num_extra_bytes, True)
    body = settings.record_data()
    stream = io.BytesIO(data[: start_of(data) - len(body)] + body)
    stream.seek(0, io.SEEK_END)
    compressor = lazrs.LasZipCompressor(stream, settings)
    for at, part in enumerate(np.split(las.points.array, np.cumsum(counts))):
        if at > 0:
            compressor.finish_current_chunk()
        compressor.compress_many(part.tobytes())
    compressor.done()
    return stream.getvalue()


def changed(data, at, layout, *values):
    return data[:at] + struct.pack(layout, *values) + data[at + struct.calcsize(layout) :]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "a.laz").write_bytes(data)
        return voxact.read_cloud(tmp_path / "a.laz")

    return read


def assert_same(cloud, las, read):
    las.write(stream := io.BytesIO(), do_compress=False)
    plain = read(stream.getvalue())
    assert (cloud.fields, cloud.format[:3]) == (plain.fields, "LAZ")
    np.testing.assert_array_equal(cloud.values, plain.values)
    np.testing.assert_array_equal(cloud.values[:, :3], las.xyz)


@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format(point_format, read):
    las = survey(point_format, extra=[("width", "u2"), ("range", "f8")])
    assert_same(read(packed(las)), las, read)


@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("points", [0, 1, 50_000, 50_001])
def test_any_number_of_points(point_format, points, read):
    las = survey(point_format, points)
    assert_same(read(packed(las)), las, read)


@pytest.mark.parametrize("point_format", [3, 7])
def test_chunks_of_uneven_sizes(point_format, read):
    las = survey(point_format)
    assert_same(read(in_uneven_chunks(las, [1, 200, 2])), las, read)


@pytest.mark.parametrize("point_format", [3, 7])
def test_a_stale_box_and_a_late_table_address_are_no_damage(point_format, read):
    las = survey(point_format)
    las.evlrs = None
    data = packed(las)
    assert_same(read(changed(data, 179, "<6d", *[0] * 6)), las, read)
    address = data[start_of(data) :][:8]
    assert_same(read(changed(data, start_of(data), "<q", -1) + address), las, read)


@pytest.mark.parametrize("point_format", [0, 6])
def test_every_truncation_is_refused(point_format, read):
    las = survey(point_format, 4)
    las.evlrs = None
    data = packed(las)
    for size in range(4, len(data)):
        with pytest.raises(ValueError, match=r"a\.laz: it is cut short"):
            read(data[:size])


def damages():
    old, new = packed(survey(1)), packed(survey(6))
    coded, layers = start_of(old) + 8 + 28, start_of(new) + 8 + 30 + 4
    table = struct.unpack_from("<q", old, start_of(old))[0]
    xy_size = struct.unpack_from("<I", new, layers)[0]
    return {
        "more points": (changed(old, 107, "<I", 400), "damaged"),
        "fewer points": (changed(old, 107, "<I", 200), "left over after point 200"),
        "no points": (changed(old, 107, "<I", 0), "says 0 points"),
        "far more points": (changed(new, 247, "<Q", 2**60), "compressed data holds"),
        "one point more": (changed(new, 247, "<Q", 301), "says 301 points, .* holds 300"),
        "wider points": (changed(old, 105, "<H", 60000), "does not fit format 1"),
        "another format": (changed(old, 104, "B", 130), "does not fit format 2"),
        "unfinished": (changed(old, start_of(old), "<q", start_of(old)), "did not finish"),
        "chunk count": (changed(old, table + 4, "<I", 2**32 - 2), "table of their chunks"),
        "layer size": (changed(new, layers, "<I", 2**32 - 1), "chunk 1 has impossible"),
        "ones in a chunk": (changed(old, coded, "64s", b"\xff" * 64), "damaged"),
        "ones in a layer": (changed(new, layers + 36, "64s", b"\xff" * 64), "impossible"),
        "zeros in a chunk": (changed(old, coded + 500, "64x"), "damaged"),
        "zeros in x and y": (changed(new, layers + 36 + 100, "64x"), "damaged"),
        "zeros in z": (changed(new, layers + 36 + xy_size + 100, "64x"), "damaged"),
        "joined": (old * 2, "more bytes"),
    }


DAMAGES = damages()


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_is_named(name, read, cap_memory):
    data, message = DAMAGES[name]
    cap_memory(1 << 28)
    with pytest.raises(ValueError, match=rf"a\.laz: .*{message}"):
        read(data)


def test_without_laszip_the_message_says_what_to_install(tmp_path):
    for file in COMMAND.parent.iterdir():
        if file.name == "voxact" or file.name.startswith(("libvoxact.so", "libhwy")):
            shutil.copy(file, tmp_path)
    for name in ("a.las", "a.laz"):
        survey(3).write(tmp_path / name)

    def info(name):
        words = [tmp_path / "voxact", "info", "--json", tmp_path / name]
        return subprocess.run(words, capture_output=True, text=True, env={})

    assert json.loads(info("a.las").stdout)["points"] == 300
    if (done := info("a.laz")).returncode == 0:
        pytest.skip("the system has its own LASzip")
    assert "LAZ needs the LASzip library" in done.stderr
