"""The readers of binary formats, and the public files that tools have written."""

import re

import numpy as np
import pytest
from cloud_samples import XYZ, las, npy, pcd, ply

import voxact
from examples.street_scene import simulate


def read(folder, name, data, **options):
    (folder / name).write_bytes(data)
    return voxact.read_cloud(folder / name, **options)


def assert_holds(cloud, fields, values):
    assert cloud.fields == tuple(fields.split())
    np.testing.assert_array_equal(cloud.values.numpy(), values)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply(encoding, tmp_path):
    assert_holds(read(tmp_path, "a.PLY", ply(encoding)), "x y z red", np.c_[XYZ, [200] * 3])


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd(encoding, tmp_path):
    values = np.c_[XYZ, [[1, 2, 3, -7, 8]] * 3]
    assert_holds(read(tmp_path, "a.pcd", pcd(encoding)), "x y z red green blue h_0 h_1", values)


def test_las(tmp_path):
    fields = "x y z intensity return_number classification gps_time red green blue"
    for data, kind in ((las(), 2), (las(4, 7, 50), 66)):
        point = [289000.25, 4320000.75, -2.5, 40000, 2, kind, 9.5, 1, 2, 3]
        assert_holds(read(tmp_path, "a.las", data), fields, [point])


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "i1", ">i2", "<u4", "<i8"])
def test_npy(dtype, tmp_path):
    values = (np.arange(20).reshape(5, 4) - 3 * ("u" not in dtype)).astype(dtype)
    for array in (values, np.asfortranarray(values), values[:0]):
        assert_holds(read(tmp_path, "a.npy", npy(array)), "x y z column4", array)
    records = np.rec.fromarrays(values.T, names="Remission,x,y,z")
    assert_holds(read(tmp_path, "a.npy", npy(records)), "x y z intensity", np.roll(values, -1, 1))


@pytest.fixture(scope="module")
def scan():
    return simulate(beams=8, steps=100)[0][:600]


def test_kitti_and_nuscenes_are_told_apart_whatever_their_names(scan, tmp_path):
    sweep = np.c_[scan * [1, 1, 1, 255], np.arange(600) % 32].astype("f4")
    assert_holds(read(tmp_path, "a.pcd.bin", scan.tobytes()), "x y z intensity", scan)
    assert_holds(read(tmp_path, "a.bin", sweep.tobytes()), "x y z intensity ring", sweep)
    assert read(tmp_path, "empty.bin", b"").values.shape == (0, 4)


def test_a_bin_of_another_width_needs_its_columns(scan, tmp_path):
    unit = np.random.default_rng(0).random((600, 8))
    wide = (np.c_[scan, unit[:, :extra]] for extra in (1, 2, 4, 8))
    for values in (scan[:, :3], unit[:, :3], scan * 255, *wide):
        data = values.astype("f4").tobytes()
        with pytest.raises(ValueError, match=r"columns cannot be told.*--columns"):
            read(tmp_path, "a.bin", data)
        assert read(tmp_path, "a.bin", data, columns=values.shape[1]).values.shape == values.shape
    with pytest.raises(ValueError, match="2400 values are not whole points of 7"):
        read(tmp_path, "a.bin", scan.tobytes(), columns=7)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.laz", las(layout=131), "is LAZ, .* decompress it"),
        ("a.las", las(size=34).replace(b"\3\x22\0", b"\3\x14\0"), "do not fit in 20 bytes"),
        ("a.ply", ply("ascii").replace(b"vertex 3", b"vertex 9999999999999"), "cut short"),
        ("a.ply", ply("ascii").replace(b" 9 -1.5", b" -1.5"), "line 15: there are too few"),
        ("a.ply", ply("ascii").replace(b"double z", b"double w"), "0 fields for z"),
        ("a.ply", b"1 2 3", "does not begin as a .ply"),
        ("a.pcd", pcd("binary").replace(b"POINTS 3", b"POINTS 4"), "WIDTH times HEIGHT is 3"),
        ("a.pcd", pcd("binary_compressed")[:-1] + b"\xff", "compressed data is damaged"),
        ("a.npy", npy(np.zeros((3, 100))), "transpose it"),
        ("a.npy", npy(np.zeros(9)), r"shape is \(9\), not"),
        ("a.npy", npy(np.zeros((2, 3), "O")), "not a type of integers or floats"),
        ("a.bin", b"nine char", "9 bytes"),
        ("a.npz", b"PK\3\4", "ZIP archive"),
        ("a.obj", b"v 1 2 3", "format is unknown"),
        ("a.txt", b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, data, message, tmp_path):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path, name, data)


def test_every_truncation_is_refused(tmp_path):
    files = ply("binary_big_endian"), pcd("binary"), pcd("binary_compressed"), las(), npy(XYZ)
    for data in files:
        for size in range(len(data)):
            with pytest.raises(ValueError, match="cut: "):
                read(tmp_path, "cut", data[:size])


def test_a_missing_file_and_a_missing_field(tmp_path):
    with pytest.raises(FileNotFoundError):
        voxact.read_cloud(tmp_path / "absent.ply")
    cloud = read(tmp_path, "é 点.las", las())
    assert cloud.select("blue", "z").tolist() == [[3, -2.5]]
    with pytest.raises(ValueError, match="no field 'ring'"):
        cloud.select("ring")


def test_public_files_have_the_count_and_box_that_their_list_gives(clouds):
    if not (listing := clouds.parent / "README.md").exists():
        pytest.skip("VOXACT_CLOUDS has no list of files beside it")
    rows = [line.split(" | ") for line in listing.read_text().splitlines() if line[:3] == "| `"]
    assert len(rows) > 20
    for name, _, counts, least, most, *_ in rows:
        (path,) = clouds.parent.glob(f"*/{name.strip('|` ')}")
        values = voxact.read_cloud(path, columns=6 if "scannet" in name else None).values[:, :3]
        finite = values[values.isfinite().all(1)]
        counts = [int(count.replace(",", "")) for count in re.findall(r"[\d,]+", counts)]
        assert (len(values), len(finite)) == (counts[0], counts[-1]), name
        for found, listed in ((finite.amin(0), least), (finite.amax(0), most)):
            step = 10.0 ** -len(listed.rpartition(".")[2])
            assert found.tolist() == pytest.approx(
                [*map(float, listed.split(","))], abs=0.51 * step, rel=0
            ), name
