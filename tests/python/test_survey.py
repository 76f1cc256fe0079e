"""A survey of many files gives the labels of one scene, on any executor and after any stop."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from export_helpers import Of, shaken
from tile_helpers import FIELDS, export, native, scene, spconv_like

import voxact

NAMES = ["x", "y", "z", "value"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parts():
    """Four squares whose edges cut through voxels, a strip across them, and an empty file."""
    points = scene([120, 120, 2], 12_000, [-70, -50, 0], heap=200)
    points[5, 0] = torch.nan
    square = 2 * (points[:, 0] > -9.5) + (points[:, 1] > 10.5)
    found = [points[square == at] for at in range(4)]
    found += [scene([120, 4, 2], 1000, [-70, 8, 0]), points[:0]]
    for at, part in enumerate(found):
        np.save(f"part{at}.npy", part.numpy())
    return found


def survey(out="out", clouds=None, **options):
    clouds = [f"part{at}.npy" for at in range(6)] if clouds is None else clouds
    with ThreadPoolExecutor(1) as executor:
        usual = {"executor": executor, "device": "cpu", "tile_points": 2500, "dtype": torch.float32}
        return voxact.label_survey("m", clouds, out, **usual | {"fields": NAMES} | options)


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def tasks_run(**options):
    """By stage, how many tasks were left for this run to do."""
    left = {}
    survey(progress=lambda stage, done, total: left.setdefault(stage, total - done), **options)
    return left


@pytest.mark.parametrize("dialect", [native, spconv_like])
def test_files_get_the_labels_and_scores_of_one_scene(device, dialect, parts):
    model = export("m", dialect, size=10)
    assert tasks_run(format="npy", scores=True, device=device, memory="2M")["tile"] > 4
    for kind, whole in (("npy", model.label), ("scores.npy", model.scores)):
        found = np.concatenate([np.load(f"out/part{at}.{kind}") for at in range(6)])
        assert np.array_equal(found, whole(torch.cat(parts), device=device), equal_nan=True)
    assert not np.array_equal(np.load("out/part0.npy"), model.label(parts[0], device=device))


def test_las_files_keep_their_format_and_take_codes(parts):
    laspy = pytest.importorskip("laspy")
    model = export("m", native)
    for at in range(2):
        las = laspy.create(point_format=6)
        las.add_extra_dim(laspy.ExtraBytesParams("value", "f8"))
        las.x, las.y, las.z, las.value = parts[at][10:].t().numpy()
        las.write(f"part{at}.las")
    clouds = ["part0.las", "part1.las"]
    written = survey(clouds=clouds, fields=None, codes={"high": 6, "low": 2, "mid": 3})
    assert written == [Path("out", name) for name in clouds]
    whole = model.label(
        torch.cat([voxact.read_cloud(x).select(*NAMES) for x in clouds]), device="cpu"
    )
    found = np.concatenate([laspy.read(file).classification for file in written])
    assert np.array_equal(found, np.array([2, 3, 6])[whole])


@pytest.mark.parametrize("stage", ["scan", "deal", "tile", "write"])
def test_an_interrupted_survey_resumes_and_shows_no_partial_file(parts, stage):
    export("m", native)
    everything, expected = tasks_run(out="whole"), contents("whole")

    def interrupt(now, done, total):
        if (now, done) == (stage, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        survey(progress=interrupt)
    assert contents("out").items() <= expected.items()
    left = tasks_run()
    assert left.get(stage, 0) <= everything[stage] - 2
    assert not any(left.get(x) for x in list(everything)[: list(everything).index(stage)])
    assert contents("out") == expected
    assert os.listdir("out/.voxact-survey") == ["written"]


def test_a_second_run_does_only_what_has_changed(parts):
    export("m", native)
    everything, expected = tasks_run(), contents("out")
    assert tasks_run() == {}
    os.remove("out/part0.ply")
    left = tasks_run()
    assert (left["write"], contents("out")) == (1, expected)
    assert left["tile"] < everything["tile"]
    np.save("part4.npy", parts[4][:500].numpy())
    assert tasks_run()["write"] == 6
    assert contents("out")["part0.ply"] != expected["part0.ply"]


def test_other_peoples_files_are_replaced_only_by_force_and_inputs_never(parts):
    export("m", native)
    survey()
    expected = contents("out")
    Path("out/part1.ply").write_text("edited")
    os.chmod("out/part1.ply", 0o600)
    with pytest.raises(FileExistsError, match=r"part1\.ply exists"):
        survey()
    survey(force=True)
    assert (contents("out"), os.stat("out/part1.ply").st_mode & 0o777) == (expected, 0o600)
    with pytest.raises(ValueError, match="is an input"):
        survey(".", format="npy", force=True)


def test_bad_surveys_are_refused_by_their_cause(parts):
    export("m", native)
    np.save("bare.npy", np.ones((9, 3)))
    Path("cut.npy").write_bytes(Path("part0.npy").read_bytes()[:-9])
    for options, error, message in (
        ({"clouds": ["part0.npy", "gone.npy"]}, FileNotFoundError, "gone.npy"),
        ({"clouds": ["part0.npy", "cut.npy"]}, ValueError, "cut.npy"),
        ({"clouds": ["bare.npy"], "fields": None}, ValueError, 'bare.npy: .* field "value"'),
        ({"clouds": ["part0.npy", "./part0.npy"]}, ValueError, "would both be written"),
        ({"clouds": []}, ValueError, "at least one"),
        ({"clouds": "part0.npy"}, TypeError, "a list of files"),
        ({"codes": {"low": 2}}, ValueError, "each of the classes"),
        ({"codes": [1, 2]}, ValueError, "2 codes for 3 classes"),
        ({"format": "xyz"}, ValueError, "format must be one of"),
        ({"executor": object()}, TypeError, "get_executor"),
    ):
        with pytest.raises(error, match=message):
            survey(**options)
    assert contents("out") == {}


def test_a_file_that_changes_while_the_survey_runs_is_refused(parts):
    export("m", native)

    def change(stage, done, total):
        if (stage, done) == ("deal", 0):
            np.save("part2.npy", parts[2][:-1].numpy())

    with pytest.raises(ValueError, match=r"part2\.npy changed while the survey ran"):
        survey(progress=change)


def test_a_model_with_no_finite_reach_takes_only_a_survey_of_one_tile(parts):
    model = Of(lambda self, x: voxact.functional.instance_norm(x))
    voxact.export(shaken(model), native([])[1], "m", voxel_size=1, fields=FIELDS)
    with pytest.raises(ValueError, match=r"its instance_norm .* has no finite reach"):
        survey()
    found = np.concatenate([np.load(file) for file in survey(format="npy", tile_points=20_000)])
    whole = voxact.load("m", dtype=torch.float32).label(torch.cat(parts), device="cpu")
    assert np.array_equal(found, whole)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])]
)
def test_the_command_runs_it_on_this_machines_processes(device, parts):
    export("m", native)
    survey("whole", device=device, codes=[7, 8, 9])
    line = "m part0.npy part1.npy part2.npy part3.npy part4.npy part5.npy -o out --workers 1"
    line += f" --fields x,y,z,value --dtype float32 --device {device} --memory 1G"
    line += " --codes low=7,mid=8,high=9 --scale value=1"
    subprocess.run([sys.executable, "-m", "voxact.survey", *line.split()], check=True)
    assert contents("out") == contents("whole")


def test_two_dask_workers_of_which_one_is_killed_give_the_same_files(parts):
    distributed = pytest.importorskip("distributed")
    export("m", native)
    survey("whole", scores=True)
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    )
    line = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    line += ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    workers = [subprocess.Popen([*line, "--local-directory", "."]) for _ in range(2)]
    try:
        with cluster, distributed.Client(cluster) as client:
            client.wait_for_workers(2, timeout=120)

            def kill_one(stage, done, total):
                if (stage, done) == ("tile", 1):
                    workers[0].kill()

            survey(executor=client.get_executor(), progress=kill_one, scores=True)
            assert len(client.scheduler_info()["workers"]) == 1
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert contents("out") == contents("whole")
