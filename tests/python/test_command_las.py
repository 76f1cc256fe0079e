"""The command's LAS and LAZ files hold all that the input held, as laspy sees it."""

import struct
from pathlib import Path

import numpy as np
import pytest
from cloud_samples import las as raw_las
from cloud_samples import las_record, las_with_extra_fields
from command_helpers import run
from export_helpers import export_segmenter
from las_samples import laspy, records_of, survey

import voxact

HEADER = "version file_source_id uuid system_identifier creation_date point_count"
HEADER_ARRAYS = "scales offsets mins maxs number_of_points_by_return"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    export_segmenter(path := tmp_path_factory.mktemp("model") / "m", fields=["1", "z"])
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    Path("m").symlink_to(model)


def labels_of(cloud):
    run(f"run m {cloud} -o labels.npy --device cpu")
    return np.load("labels.npy")


def written(cloud, name, options=""):
    run(f"run m {cloud} -o {name} --device cpu {options}")
    return laspy.read(name)


def assert_keeps(after, before, but=()):
    for name in set(before.point_format.dimension_names) - set(but):
        assert np.asarray(after[name]).tobytes() == np.asarray(before[name]).tobytes(), name
    for name in f"{HEADER} {HEADER_ARRAYS}".split():
        assert np.all(getattr(after.header, name) == getattr(before.header, name)), name
    assert after.header.global_encoding.value == before.header.global_encoding.value
    assert records_of(after) == records_of(before)


@pytest.mark.parametrize("point_format", range(11))
def test_labels_go_in_an_extra_field(point_format):
    source = "in.laz" if point_format % 2 else "in.las"
    survey(point_format, extra=[("width", "u2")] if point_format % 3 else []).write(source)
    labels = labels_of(source)
    assert np.flatnonzero(labels < 0).tolist() == [5]
    for name in ("out.las", "out.laz"):
        after = written(source, name)
        assert after.header.are_points_compressed == (name == "out.laz")
        assert_keeps(after, laspy.read(source))
        assert after.label.tolist() == voxact.read_cloud(name).select("label")[:, 0].tolist()
        assert after.label.tolist() == labels.tolist()


@pytest.mark.parametrize(("point_format", "codes"), [(1, [2, 31, 0]), (7, [64, 2, 255])])
@pytest.mark.parametrize("name", ["out.las", "out.laz"])
def test_codes_go_in_the_classification(point_format, codes, name):
    (before := survey(point_format)).write("in.las")
    labels = labels_of("in.las")
    after = written("in.las", name, "--codes high={2},low={0},1={1}".format(*codes))
    assert_keeps(after, laspy.read("in.las"), but=["classification"])
    assert after.point_format == before.point_format
    expected = np.where(labels < 0, before.classification, np.take(codes, labels))
    assert np.array_equal(after.classification, expected)


def test_many_chunks_and_none():
    for points in (120_000, 0):
        survey(6, points).write("in.laz")
        after = written("in.laz", "out.laz", "--scale x,y=0.1")
        assert_keeps(after, laspy.read("in.laz"))
        assert len(after.label) == points


def test_a_label_that_was_there_stays():
    survey(3, extra=[("Label", "u1")]).write("in.las")
    assert "as the field label_2" in run("run m in.las -o out.las --device cpu")
    assert_keeps(after := laspy.read("out.las"), laspy.read("in.las"))
    assert after.label_2.tolist() == labels_of("in.las").tolist()


@pytest.mark.parametrize("count", [2, 7, 24])
def test_bytes_with_no_description_are_kept(count):
    Path("in.las").write_bytes(raw_las(size=34 + count, extra=bytes(range(count))))
    after = written("in.las", "out.las")
    assert after.ExtraBytes.tolist() == [list(range(count))]
    assert after.label.tolist() == [-1]


def test_fields_that_an_extended_record_describes_are_kept():
    Path("in.las").write_bytes(las_with_extra_fields(extended=True))
    run("run m in.las -o out.laz")
    before, after = voxact.read_cloud("in.las"), voxact.read_cloud("out.laz")
    assert after.fields == (*before.fields, "label")
    np.testing.assert_array_equal(after.values[:, :-1], before.values)


@pytest.mark.parametrize("name", ["out.las", "out.laz"])
@pytest.mark.parametrize("minor", [3, 4])
def test_waveforms_follow_the_points_at_their_new_address(name, minor):
    waves = las_record(65535, b"waves", extended=True)
    data = bytearray(
        raw_las(3, 5, 63) + waves if minor == 3 else raw_las(4, 9, 59, extended=[waves])
    )
    struct.pack_into("<Q", data, 227, len(data) - len(waves))
    Path("in.las").write_bytes(data)
    run(f"run m in.las -o {name}")
    data = Path(name).read_bytes()
    assert data[struct.unpack_from("<Q", data, 227)[0] :] == waves
    assert len(voxact.read_cloud(name).values) == 1


@pytest.mark.parametrize("name", ["out.las", "out.laz"])
def test_another_format_becomes_las_with_all_of_its_fields(name):
    Path("in.csv").write_text(
        "x,y,z,intensity,r,g,b,return_number,range\n"
        "500000.123456,4000000.5,-3,0.25,1,2,300,2,7.5\n"
        "500100,4000020,9,1,4,5,6,1,nan\n"
        "nan,0,0,0,0,0,0,1,0\n"
    )
    after, before = written("in.csv", name), voxact.read_cloud("in.csv").values.numpy()
    np.testing.assert_allclose(after.xyz[:2], before[:2, :3], rtol=0, atol=1e-7)
    names = "input_intensity red green blue return_number range"
    np.testing.assert_array_equal(np.transpose([after[x] for x in names.split()]), before[:, 3:])
    assert (after.point_format.id, list(after.withheld)) == (7, [0, 0, 1])
    assert after.label.tolist() == labels_of("in.csv").tolist()
    assert after.header.number_of_points_by_return[:3].tolist() == [2, 1, 0]
    assert np.array_equal(
        [after.header.mins, after.header.maxs], [after.xyz.min(0), after.xyz.max(0)]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.las -o out.las --codes 1,2,32", "32 does not fit the classification of LAS point"),
        ("in.las -o out.copc.laz", "COPC can be read but not written"),
        ("far.xyz -o out.las", "too far for LAS"),
    ],
)
def test_what_las_cannot_hold_is_refused(line, message):
    survey(3).write("in.las")
    Path("far.xyz").write_text("0 0 0\n1e9 0 0")
    assert message in run(f"run m {line}", status=1)
    assert sorted(file.name for file in Path().iterdir()) == ["far.xyz", "in.las", "m"]


def test_public_files_keep_everything(clouds):
    if not (files := sorted(clouds.parent.glob("*/*.la[sz]"))):
        pytest.skip("VOXACT_CLOUDS has no LAS files beside it")
    run(f"run m {' '.join(map(str, files))} -o out --format laz --device cpu --scale x,y,z=0.01")
    for file in files:
        after = laspy.read(f"out/{file.stem.removesuffix('.copc')}.laz")
        assert_keeps(after, laspy.read(file))
        assert set(after.label.tolist()) <= {-1, 0, 1, 2}
