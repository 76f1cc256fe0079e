"""The readers of binary formats, and the public files that tools have written."""

import re
import struct

import numpy as np
import pytest
from cloud_samples import (
    XYZ,
    extra_field,
    las,
    las_record,
    las_with_extra_fields,
    npy,
    pcd,
    ply,
    ptx,
)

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
    fields = "x y z intensity return_number classification gps_time red green blue withheld"
    for data, kind in ((las(), 2), (las(4, 7, 50), 66), (las(5, 7, 36), 66)):
        point = [289000.25, 4320000.75, -2.5, 40000, 2, kind, 9.5, 1, 2, 3, 1]
        assert_holds(read(tmp_path, "a.las", data), fields, [point])


def changed(data, at, layout, *values):
    return data[:at] + struct.pack(layout, *values) + data[at + struct.calcsize(layout) :]


def test_the_withheld_flag_is_told_from_the_bits_beside_it(tmp_path):
    for data in (changed(las(), 227 + 15, "B", 0x7F), changed(las(4, 7, 36), 375 + 15, "B", 0xFB)):
        assert read(tmp_path, "a.las", data).select("withheld").item() == 0


@pytest.mark.parametrize(("layout", "size"), [(8, 38), (10, 67)])
def test_las_near_infrared(layout, size, tmp_path):
    data = changed(las(4, layout, size), 375 + 36, "<H", 50000)
    assert read(tmp_path, "a.las", data).select("blue", "nir").tolist() == [[3, 50000]]


@pytest.mark.parametrize("extended", [False, True])
def test_las_extra_fields_have_their_names_scales_and_offsets(extended, tmp_path):
    cloud = read(tmp_path, "a.las", las_with_extra_fields(extended))
    assert cloud.fields[11:] == ("echo_width", "tilt_0", "tilt_1", "reflectance", "range")
    np.testing.assert_array_equal(cloud.values[0, 11:], [102.5, -2, 8, np.nan, 0.75])
    assert cloud.select("Echo Width").item() == 102.5


def test_ptx_scans_are_moved_by_their_poses_and_a_lost_ray_is_nan(tmp_path):
    still = "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"
    data = ptx("1 2 3 0.25 7 8 9", "0 0 0 0.5 0 0 0") + ptx("1 2 3 1 4 5 6", pose=still)
    values = [[8, 21, 33, 0.25, 7, 8, 9], [*XYZ[2], 0.5, 0, 0, 0], [1, 2, 3, 1, 4, 5, 6]]
    assert_holds(read(tmp_path, "a.ptx", data), "x y z intensity red green blue", values)


def text_pcd(kinds, *rows, counts="1 1 1 1", fields="x y z rgb"):
    header = f"FIELDS {fields}\nSIZE 4 4 4 4\nTYPE {kinds}\nCOUNT {counts}\nPOINTS {len(rows)}\n"
    return (header + "DATA ascii\n" + "\n".join(rows)).encode()


@pytest.mark.parametrize(("kind", "layout"), [("F", "<f"), ("U", "<I"), ("I", "<i")])
def test_a_packed_colour_follows_its_type_and_not_its_spelling(kind, layout, tmp_path):
    blue, green, red, _ = struct.pack(layout, 4300000)
    data = text_pcd(f"F F F {kind}", "0 0 0 4.3e+06", "0,0,0,4300000", "0, 0, 0, 4300000.0")
    assert read(tmp_path, "a.pcd", data).values[:, 3:].tolist() == [[red, green, blue]] * 3


def test_a_pcd_field_of_count_zero_is_absent(tmp_path):
    data = text_pcd("F U F F", "1 2 3", counts="1 0 1 1", fields="x _ y z")
    assert_holds(read(tmp_path, "a.pcd", data), "x y z", [[1, 2, 3]])


def test_npy_records_may_have_padding_flags_strings_and_rows(tmp_path):
    formats = ["f4", "f4", ">f8", "?", "U2", ("i2", 2)]
    names = ["x", "y", "z", "seen", "tag [a]", "h"]
    kind = {"names": names, "formats": formats, "offsets": [0, 4, 12, 20, 24, 32], "itemsize": 48}
    records = np.array([(1, 2, 3, True, "ab", (4, -5))] * 2, kind)
    cloud = read(tmp_path, "a.npy", npy(records))
    assert_holds(cloud, "x y z seen h_0 h_1", [[1, 2, 3, 1, 4, -5]] * 2)


WAVEFORMS = changed(las(3, 5, 63), 227, "<Q", 235 + 63) + las_record(65535, b"waves", True)
TRAILERS = {
    "zeros.pcd": (pcd("binary"), bytes(4000)),
    "compressed.pcd": (pcd("binary_compressed"), bytes(4000)),
    "newline.ply": (ply("binary_big_endian"), b"\n"),
    "blank.ply": (ply("ascii"), b"\r\n \r\n"),
    "waveforms.las": (WAVEFORMS[:298], WAVEFORMS[298:]),
}


@pytest.mark.parametrize("name", TRAILERS)
def test_a_format_may_end_with_its_own_padding(name, tmp_path):
    data, trailer = TRAILERS[name]
    plain = read(tmp_path, name, data)
    assert_holds(read(tmp_path, name, data + trailer), " ".join(plain.fields), plain.values)


def test_a_bin_that_is_another_format_is_read_as_that(tmp_path):
    assert_holds(read(tmp_path, "a.bin", npy(XYZ)), "x y z", XYZ)


@pytest.mark.parametrize(
    ("name", "data"), [("a.npy", npy(XYZ)), ("a.bin", npy(XYZ)), ("a.txt", b"1 2 3")]
)
def test_columns_must_agree_with_a_file_that_states_its_fields(name, data, tmp_path):
    assert read(tmp_path, name, data, columns=3).fields == ("x", "y", "z")
    with pytest.raises(ValueError, match=r"--columns is 5, .* its own 3 fields"):
        read(tmp_path, name, data, columns=5)


def fewer(data):
    return re.sub(b"(HEIGHT|POINTS|vertex) 3", rb"\1 2", data)


def with_extra(*fields):
    return las(size=36, records=[las_record(4, b"".join(fields))])


EXTENDED = las(4, 7, 36, points=2, extended=[las_record(3, bytes(99), True)])
AT_ODDS = {
    "fewer.ply": (fewer(ply("binary_big_endian")), "says 2 points, but 31 more bytes"),
    "fewer_lines.ply": (fewer(ply("ascii")), "line 16: there are more lines"),
    "narrower.ply": (ply("binary_big_endian").replace(b"float64", b"float"), "more bytes"),
    "face.ply": (ply("ascii").replace(b"2 0 1", b"2 0 1 5"), 'line 13: .* a "face" has 3'),
    "no_faces.ply": (
        ply("ascii").replace(b"end_header", b"element edge 1\nproperty int a\nend_header"),
        'cut short: the header says 1 of "edge"',
    ),
    "twice.ply": (ply("ascii").replace(b"face", b"vertex"), "more than one vertex element"),
    "large.ply": (ply("ascii").replace(b"200", b"256"), 'line 14: "256" does not fit .* uint8'),
    "fraction.ply": (ply("ascii").replace(b"200", b"0.5"), '"0.5" does not fit'),
    "fewer.pcd": (fewer(pcd("binary")), "says 2 points, but 35 more bytes"),
    "fewer_lines.pcd": (fewer(pcd("ascii")), "says 2 points, but there are 3"),
    "joined.pcd": (pcd("binary_compressed") * 2, "more bytes"),
    "none.pcd": (re.sub(b"([TS]) 3", rb"\1 0", pcd("binary_compressed")), "not 0 points"),
    "large.pcd": (pcd("ascii").replace(b"-7", b"-32769"), "does not fit .* int16"),
    "huge.pcd": (text_pcd("F F F U", "1e39 0 0 0"), "does not fit .* float32"),
    "integer.pcd": (text_pcd("F F F F", "0 0 0 4281353262"), "change its TYPE to U"),
    "twice.pcd": (pcd("ascii").replace(b"WIDTH 1", b"POINTS 1"), "a second POINTS"),
    "unknown.pcd": (pcd("ascii").replace(b"COUNT", b"COUNTS"), "does not belong"),
    "joined.npy": (npy(XYZ) * 2, "says 3 points, but 200 more bytes"),
    "narrower.npy": (npy(XYZ).replace(b"<f8", b"<f4"), "36 more bytes"),
    "records.npy": (npy(np.rec.fromarrays(XYZ.T, names="x,y,z")) + b"\0", "1 more bytes"),
    "order.npy": (npy(XYZ).replace(b"False", b"1    "), "fortran_order"),
    "zero.las": (changed(las(), 107, "<I", 0), "says 0 points, but 34 more bytes"),
    "fewer.las": (changed(EXTENDED, 247, "<Q", 1), "says 1 points, but 36 more bytes"),
    "more.las": (changed(EXTENDED, 247, "<Q", 3), "says 3 points, but there is room for 2"),
    "waveforms.las": (changed(WAVEFORMS, 107, "<I", 2), "there is room for 1"),
    "counts.las": (changed(EXTENDED, 107, "<I", 1), "two counts of points, 1 and 2"),
    "joined.las": (EXTENDED * 2, "more bytes"),
    "records.las": (changed(las(), 100, "<I", 1), "1 variable-length records"),
    "wide.las": (with_extra(extra_field(b"a", 9)), "ends at byte 38 of a point, which has 36"),
    "type.las": (with_extra(extra_field(b"a", 31)), "unknown type 31"),
    "scale.las": (with_extra(extra_field(b"a", 3, 8)), '"a" has a scale of 0'),
    "fewer.ptx": (ptx("1 2 3 1") + b"4 5 6 1", "line 12: .* columns and rows"),
    "more.ptx": (ptx("1 2 3 1", "4 5 6 1")[:-8], "a scan of 2 by 1 has 1 points"),
    "widths.ptx": (ptx("1 2 3 1") + ptx("1 2 3"), "line 22: .* the first point has 4"),
    "pose.ptx": (ptx(pose="1 0 0 5\n0 1 0 0\n0 0 1 0\n0 0 0 1"), "line 7: .* transposed"),
}


@pytest.mark.parametrize("name", AT_ODDS)
def test_data_at_odds_with_its_header_is_refused(name, tmp_path):
    data, message = AT_ODDS[name]
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, data)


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
        ("a.laz", las(layout=131), "marked as LAZ, but has no record"),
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
        ("a.npz", b"PK\3\4", "ZIP archive.*numpy.save"),
        ("a.e57", b"ASTM-E57", "pdal translate"),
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
    for data in (*files, las_with_extra_fields(), las_with_extra_fields(extended=True)):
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


def test_a_field_is_selected_by_the_files_own_spelling_too(tmp_path):
    data = "R,Easting (m),y,z,Remission,Höhe ü\n1,2,3,4,5,6".encode()
    cloud = read(tmp_path, "a.csv", data)
    assert cloud.spellings == ("Easting (m)", "y", "z", "R", "Remission", "Höhe ü")
    names = "R", "r", "red", "Easting (m)", "X", "remission", "Höhe ü"
    assert cloud.select(*names).tolist() == [[1, 1, 1, 2, 2, 5, 6]]
    with pytest.raises(ValueError, match="no field 'height'"):
        cloud.select("height")


CONVERSIONS = {".e57": "pdal translate", ".npz": "numpy.save"}


@pytest.mark.parametrize("list_name", ["README.md", "more/README.md"])
def test_public_files_have_the_count_and_box_that_their_list_gives(list_name, clouds):
    if not (listing := clouds.parent / list_name).exists():
        pytest.skip("VOXACT_CLOUDS has no list of files beside it")
    rows = [line.split(" | ") for line in listing.read_text().splitlines() if line[:3] == "| `"]
    assert len(rows) > 20
    for name, _, counts, least, most, *_ in rows:
        (path,) = clouds.parent.glob(f"*/{name.strip('|` ')}")
        if path.suffix in CONVERSIONS:
            with pytest.raises(ValueError, match=CONVERSIONS[path.suffix]):
                voxact.read_cloud(path)
            continue
        columns = 6 if "scannet" in name or "waymo" in name else None
        values = voxact.read_cloud(path, columns=columns).values[:, :3]
        finite = values[values.isfinite().all(1)]
        counts = [int(count.replace(",", "")) for count in re.findall(r"[\d,]+", counts)]
        assert (len(values), len(finite)) == (counts[0], counts[-1]), name
        for found, listed in ((finite.amin(0), least), (finite.amax(0), most)):
            step = 10.0 ** -len(listed.rpartition(".")[2])
            assert found.tolist() == pytest.approx(
                [*map(float, listed.split(","))], abs=0.51 * step, rel=0
            ), name
