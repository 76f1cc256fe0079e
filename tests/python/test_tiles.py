"""A scene in tiles gives the bits of the whole scene."""

import os
import resource

import numpy as np
import pytest
import torch
from export_helpers import Of, shaken
from hypothesis import given, settings
from hypothesis import strategies as st
from tile_helpers import (
    DIALECTS,
    FIELDS,
    bits,
    counting_tiles,
    export,
    minkowski,
    native,
    scene,
    sparseconvnet,
    spconv_like,
)

import voxact
import voxact.minkowski as ME
import voxact.spconv.pytorch as spconv
from benchmarks.scenes import run_measured
from voxact import functional, nn

LEVELS = st.lists(
    st.tuples(st.integers(2, 3), st.integers(2, 3), st.integers(1, 2)), min_size=1, max_size=2
)
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export_native(model, channels=2, dimension=3, **settings):
    with torch.device("cpu"):
        places = torch.randint(6, (50, 1 + dimension))
        x = voxact.SparseTensor(torch.randn(50, channels).double(), places, reduction="mean")
        voxact.export(shaken(model.cpu()), x, "m", **{"voxel_size": 1, "fields": FIELDS} | settings)
    return voxact.load("m", dtype=torch.float32)


def rod(model, axis, low, density):
    """Long enough for many tiles. A dense one uses all of the halo for features, and in a sparse
    one the halo also decides which rows exist."""
    extent = [2, 2, 2]
    extent[axis] = max(500, 8 * (sum(model.halo[axis]) + model.alignment[axis]))
    return scene(extent, density * extent[axis], low, heap=210)


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=int(os.environ.get("VOXACT_EXAMPLES", 8)))
@given(
    levels=LEVELS,
    reduction=st.sampled_from(["mean", "sum", "first"]),
    dtype=st.sampled_from(DTYPES),
    axis=st.integers(0, 2),
    low=st.lists(st.integers(-300, 40) | st.just(-(2**33) - 5), min_size=3, max_size=3),
    density=st.sampled_from([6, 1]),
    parts=st.floats(3, 12),
)
def test_tiles_give_the_bits_of_the_whole_scene(
    device, dialect, levels, reduction, dtype, axis, low, density, parts
):
    torch.manual_seed(0)
    model = export("m", dialect, levels, dtype, reduction=reduction)
    points = rod(model, axis, low, density)
    whole, tiles = counting_tiles(model.scores, points, device=device)
    assert tiles == 1
    assert whole.isfinite().all()
    size = int(len(points) / parts)
    tiled, tiles = counting_tiles(model.scores, points, device=device, tile_points=size)
    assert tiles > 2
    assert torch.equal(bits(tiled), bits(whole))


@pytest.mark.parametrize("dialect", [native, sparseconvnet, spconv_like])
def test_the_halo_is_enough_and_one_voxel_less_is_not(device, dialect):
    model = export("m", dialect, [(2, 3, 1), (3, 2, 1)], torch.float64)
    (below, above), period = model.halo[0], model.alignment[0]
    assert period == 6
    start = period * (below // period + 2)
    # One point in every voxel, so that no path to the edge of the halo is missing.
    sides = (torch.arange(n, device="cpu") for n in (start + 2 * period + above, 6, 6))
    places = torch.cartesian_prod(*sides).double() + 0.5
    points = torch.column_stack([places, torch.randn(len(places), device="cpu")])
    x = points[:, 0]
    core = (x > start) & (x < start + period)
    whole = model.scores(points, device=device)[core]

    def is_enough(below, above):
        near = (x > start - below) & (x < start + period + above)
        return torch.equal(model.scores(points[near], device=device)[core[near]], whole)

    assert is_enough(below, above)
    assert not is_enough(below - 1, above)
    assert not is_enough(below, above - 1)


@pytest.mark.parametrize("dimension", [2, 3, 4])
def test_tiles_meet_at_edges_and_corners_on_every_axis(device, dimension):
    offsets = [[0] * dimension, [2] + [-1] * (dimension - 1), [-1] * dimension]
    layers = nn.Conv(2, 4, 2, dimension=dimension), nn.Conv(4, 3, 3, dimension=dimension)
    skew = lambda self, x: self.body(functional.pool(x, shape, "sum"))  # noqa: E731
    shape = voxact.KernelShape(region="custom", offsets=offsets)
    model = export_native(Of(skew, body=torch.nn.Sequential(*layers)), dimension=dimension)
    assert model.halo == ((2, 4), *[(2, 2)] * (dimension - 1))
    side = round(12_000 ** (1 / dimension))
    points = torch.rand(5000, max(3, dimension) + 1, device="cpu") * side * 1.5 - side
    tiled, tiles = counting_tiles(model.scores, points, device=device, tile_points=1200)
    assert tiles > 4
    assert torch.equal(bits(tiled), bits(model.scores(points, device=device)))


def test_a_budget_is_met_by_tiles_that_are_smaller_where_points_are_dense(device):
    model = export("m", native)
    points = torch.cat([scene([3000, 3000, 2], 20_000), scene([150, 150, 2], 40_000, [900, 0, 0])])
    points[::1000, 3] = torch.nan
    calls = []
    tiled = model.label(points, device=device, memory="8M", progress=lambda *x: calls.append(x))
    done, totals = zip(*calls, strict=True)
    assert (done[0], done[-1], set(totals)) == (0, 60_000, {60_000})
    assert 0 < min(np.diff(done)) <= max(np.diff(done)) < 20_000
    scores = model.scores(points, device=device)
    assert torch.equal(tiled, torch.where(scores[:, 0].isnan(), -1, scores.argmax(1)).int())
    assert (tiled < 0).sum() == 60


def test_points_that_the_output_has_no_row_for_get_nothing_in_tiles_too(device):
    with torch.device("cpu"):
        x = spconv_like([])[1]
        layer = shaken(spconv.SparseConv3d(2, 3, 1, 2))
        voxact.export(layer, x, "m", voxel_size=1, fields=FIELDS)
    model, points = voxact.load("m"), scene([400, 6, 6], 600)
    whole = model.label(points, device=device)
    assert 0 < (whole < 0).sum() < 600
    assert torch.equal(model.label(points, device=device, tile_points=100), whole)


@pytest.mark.parametrize("dialect", [sparseconvnet, spconv_like])
@pytest.mark.parametrize("low", [[0, 0, 0], [53, 1, 7], [-101, -3, 2]])
def test_a_scene_wider_than_the_declared_size_runs_as_under_a_larger_one(device, dialect, low):
    models = []
    for size in (4, 1000):
        torch.manual_seed(0)
        models.append(export(f"m{size}", dialect, [(3, 2, 1), (3, 2, 1)], size=size))
    points = scene([600, 4, 4], 3000, low)
    narrow, wide = (model.scores(points, device=device) for model in models)
    assert torch.equal(models[0].scores(points, device=device, tile_points=900), narrow)
    assert torch.equal(narrow, wide)


def test_an_spconv_model_keeps_its_edges_for_a_scene_that_fits():
    with torch.device("cpu"):
        layers = spconv.SparseConv3d(2, 4, 3, 2, indice_key="a"), spconv.SubMConv3d(4, 4, 3)
        layers += (spconv.SparseInverseConv3d(4, 3, 3, indice_key="a"),)
        model = shaken(spconv.SparseSequential(*layers))
        cells = torch.cartesian_prod(*[torch.arange(n) for n in (1, 8, 9, 8)]).int()
        features = torch.column_stack([torch.ones(len(cells)), torch.randn(len(cells))]).double()
        x = spconv.SparseConvTensor(features, cells, [8, 9, 8], 1)
        voxact.export(model, x, "m", voxel_size=1, fields=FIELDS)
    points = torch.column_stack([cells[:, 1:] + 0.5, features[:, 1]])
    torch.testing.assert_close(voxact.load("m").scores(points, device="cpu"), model(x).features)


def _with_global_pooling(self, x):
    return functional.broadcast(functional.global_pool(self.conv(x)), x.coordinate_map)


@pytest.mark.parametrize(
    ("forward", "name"),
    [
        (lambda self, x: functional.instance_norm(self.conv(x)), "instance_norm"),
        (_with_global_pooling, "global pooling"),
    ],
)
def test_a_model_with_no_finite_reach_runs_whole_or_is_refused_by_name(device, forward, name):
    model = export_native(Of(forward, conv=nn.Conv(2, 3)))
    assert model.halo is None
    points = scene([500, 500, 2], 20_000)
    assert counting_tiles(model.label, points, device=device, tile_points=100)[1] == 1
    with pytest.raises(torch.OutOfMemoryError, match=rf"its {name} \(node \d+\) has no finite"):
        model.label(points, device=device, memory="2M")


def test_only_the_first_output_needs_a_finite_reach(device):
    both = lambda self, x: (y := self.conv(x), functional.global_pool(y))  # noqa: E731
    model, points = export_native(Of(both, conv=nn.Conv(2, 3))), scene([300, 2, 2], 900)
    tiled, tiles = counting_tiles(model.scores, points, device=device, tile_points=200)
    assert tiles > 2
    assert torch.equal(tiled, model.scores(points, device=device))


def test_a_bounded_model_with_no_finite_reach_refuses_a_wider_scene():
    with torch.device("cpu"):
        x = spconv_like([], size=10)[1]
        pooled = lambda self, x: self.pool(self.conv(x))  # noqa: E731
        model = Of(pooled, conv=spconv.SubMConv3d(2, 3, 3), pool=spconv.SparseGlobalAvgPool())
        voxact.export(model, x, "m", voxel_size=1, fields=FIELDS)
    assert len(voxact.load("m").label(scene([10, 10, 10], 50))) == 50
    with pytest.raises(ValueError, match=r"spatial size of 10.*its global pooling"):
        voxact.load("m").label(scene([30, 10, 10], 50))


def test_a_budget_that_no_tile_fits_is_refused(device):
    model = export("m", native)
    points = torch.cat([scene([900, 900, 2], 2000), scene([2, 2, 2], 40_000)])
    with pytest.raises(torch.OutOfMemoryError, match=r"smallest tile .* has 400\d\d points"):
        model.label(points, device=device, memory="2M")
    with pytest.raises(torch.OutOfMemoryError, match="no room for a tile beside"):
        model.label(points, device=device, memory=1000)
    assert len(model.label(points, device=device)) == 42_000


def test_two_points_in_a_voxel_are_refused_in_any_tile():
    mode = ME.SparseTensorQuantizationMode.NO_QUANTIZATION
    places = torch.nn.functional.pad(torch.arange(900).view(300, 3), (1, 0)).int()
    x = ME.SparseTensor(torch.ones(300, 1), places, quantization_mode=mode)
    voxact.export(ME.MinkowskiLinear(1, 2).eval(), x, "m", voxel_size=1, fields=["1"])
    assert len(voxact.load("m").label(places[:, 1:], tile_points=50)) == 300
    with pytest.raises(ValueError, match="points 250 and 300 share a voxel"):
        voxact.load("m").label(places[[*range(300), 250], 1:], tile_points=50)


def test_points_that_int32_cannot_span_are_refused_by_their_axis():
    points = scene([9, 9, 9], 20)
    for far, cause in ((1e10, "more than int32 can count"), (1e300, "cannot tell them apart")):
        points[7, 1] = far
        with pytest.raises(ValueError, match=f"along y .*{cause}"):
            export("m", native).label(points)


def test_a_call_that_is_stopped_or_cannot_spill_leaves_nothing_behind(tmp_path, monkeypatch):
    model, points = export("m", minkowski), scene([4000, 4, 2], 6000)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    files = os.listdir("/proc/self/fd")

    def stop(done, total):
        assert len(os.listdir("/proc/self/fd")) == len(files) + 1
        assert os.listdir() == ["m"]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        model.label(points, device="cpu", memory="2M", progress=stop)
    assert stopped.traceback
    assert os.listdir("/proc/self/fd") == files
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    with pytest.raises(RuntimeError, match="set TMPDIR"):
        model.label(points, device="cpu", memory="2M")


@pytest.mark.parametrize("by_option", [True, False])
def test_the_command_stays_within_its_memory(by_option):
    model = export_native(torch.nn.Sequential(nn.Conv(2, 128, 1), nn.Conv(128, 3, 2)))
    points = scene([2000, 2000, 1], 300_000)
    np.save("scene.npy", points.numpy())
    line = (
        "run m scene.npy -o out.npy --fields x,y,z,value --dtype float32 --device cpu --threads 1"
    )
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (64 << 20,) * 2)  # noqa: E731
    line += " --memory 64M" * by_option
    *_, peak = run_measured(line.split(), preexec_fn=None if by_option else limit)
    assert peak < 64 << 20
    assert np.array_equal(np.load("out.npy"), model.label(points, device="cpu"))
