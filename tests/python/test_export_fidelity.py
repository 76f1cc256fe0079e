"""An exported model gives the model's results on input unlike its example, or is refused."""

import json
import os
import pickle

import pytest
import torch
from export_helpers import Of, assert_same, cells, export_segmenter, points, small_u_net

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from benchmarks.accuracy import TOLERANCE, relative_error
from voxact import functional, nn
from voxact._graph.model_file import read_graph

Mode = ME.SparseTensorQuantizationMode
Sequential = torch.nn.Sequential
FOR_CLOUDS = {"voxel_size": 1, "fields": ["x", "y", "intensity"]}


def graph_of(model, example, path, **options):
    voxact.export(model, example, path, **options)
    with path.open("rb") as file:
        return read_graph(file)


def by_voxels(*reductions):
    features, coordinates = cells()
    voxels = voxact.insert_coordinates(coordinates)
    combined = sum(voxels.reduce(features, reduction) for reduction in reductions)
    return voxact.SparseTensor(combined, voxels.coordinate_map)


def distinct_cells():
    x = voxact.SparseTensor(*cells())
    return x.features, x.coordinates()


def through_input_layer(mode, features, coordinates):
    return scn.InputLayer(3, 16, mode)([coordinates.roll(-1, 1), features])


EXAMPLES = [
    ("first", lambda: voxact.SparseTensor(*cells())),
    ("mean", lambda: voxact.SparseTensor(*distinct_cells())),
    ("sum", lambda: voxact.SparseTensor(*distinct_cells(), reduction="sum")),
    ("max", lambda: by_voxels("max")),
    ("max", lambda: pickle.loads(pickle.dumps(by_voxels("max")))),
    ("sum", lambda: voxact.PointField(*points()).voxelize(1, "sum")),
    ("first", lambda: ME.SparseTensor(*distinct_cells())),
    ("max", lambda: ME.SparseTensor(*cells(), quantization_mode=Mode.MAX_POOL) * torch.ones(3)),
    ("sum", lambda: ME.TensorField(*points(), quantization_mode=Mode.UNWEIGHTED_SUM).sparse()),
    ("mean", lambda: ME.TensorField(*points()).sparse()),
    ("mean", lambda: pickle.loads(pickle.dumps(ME.TensorField(*points()).sparse()))),
    *[
        (reduction, lambda mode=mode: through_input_layer(mode, *cells()))
        for mode, reduction in enumerate(["first", "last", "sum", "mean"], 1)
    ],
]


@pytest.mark.parametrize(("reduction", "make"), EXAMPLES)
def test_points_are_combined_as_the_examples_were(reduction, make, tmp_path):
    nodes = graph_of(Of(lambda _, x: x), make(), tmp_path / "m", **FOR_CLOUDS)["nodes"]
    assert [node["reduction"] for node in nodes if node["op"] == "scatter"] == [reduction]


def test_a_reduction_that_is_unclear_or_at_odds_with_the_example_is_refused(tmp_path):
    same, path = Of(lambda _, x: x), tmp_path / "m"
    with pytest.raises(ValueError, match=r"in several ways, \['max', 'mean'\]"):
        voxact.export(same, by_voxels("max", "mean"), path, **FOR_CLOUDS)
    with pytest.raises(ValueError, match="combined by 'max'"):
        voxact.export(same, by_voxels("max"), path, reduction="mean")
    with pytest.raises(ValueError, match=r"combines them itself, by \['mean'\]"):
        voxact.export(Of(lambda _, x: x.sparse()), ME.TensorField(*points()), path, reduction="max")
    nodes = graph_of(same, by_voxels("max", "mean"), path, reduction="mean")["nodes"]
    assert nodes[-1]["reduction"] == "mean"


def test_a_model_that_allows_one_point_in_a_voxel_still_does(tmp_path):
    model, path = scn.InputLayer(3, 16, 0).eval(), tmp_path / "m"
    features, coordinates = distinct_cells()
    example, twice = [coordinates.roll(-1, 1), features], [torch.ones(2, 4).int(), features[:2]]
    with pytest.raises(ValueError, match="repeat the voxel of another"):
        voxact.compile(model, example)(twice)
    voxact.export(model, example, path, reduction="max")
    assert voxact.load(path)(twice).features.equal(features[:2].amax(0, keepdim=True))


def unquantized(features, coordinates, kind=ME.SparseTensor):
    return kind(features, coordinates, quantization_mode=Mode.NO_QUANTIZATION)


def from_unquantized_field(features, coordinates, stride=1):
    return unquantized(features, coordinates.double(), ME.TensorField).sparse(stride)


@pytest.mark.parametrize("make", [unquantized, from_unquantized_field])
def test_no_quantization_holds_inside_the_model_and_for_its_example(make, tmp_path):
    model, path, example = Of(lambda _, *x: make(*x) * 2), tmp_path / "m", distinct_cells()
    twice = example[0][:2], torch.ones(2, 4).int()
    compiled = voxact.compile(model, example)
    assert_same(compiled(*example), model(*example))
    with pytest.raises(ValueError, match="repeat the voxel of another"):
        compiled(*twice)
    voxact.export(model, example, path, reduction="max")
    assert voxact.load(path)(*twice).F.equal(2 * twice[0].amax(0, keepdim=True))
    assert graph_of(Of(lambda _, x: x), model(*example), path)["distinct_points"]


def test_no_quantization_asks_nothing_of_the_points_where_it_is_given_voxels():
    def twice_over(_, *cloud):
        x = ME.SparseTensor(*cloud)
        return unquantized(x.F, x.C)

    model, cloud = Of(twice_over), cells()
    assert_same(voxact.compile(model, distinct_cells())(*cloud), model(*cloud))


def test_no_quantization_in_wide_cells_is_refused():
    features, coordinates = distinct_cells()
    coordinates[:, 1:] *= 2
    with pytest.raises(ValueError, match="NO_QUANTIZATION at a tensor stride above 1"):
        voxact.compile(Of(lambda _, *x: from_unquantized_field(*x, 2)), (features, coordinates))


@pytest.mark.parametrize("kind", [voxact.PointField, ME.TensorField])
def test_a_splatted_example_is_refused_for_clouds_only(kind, tmp_path):
    model, example = Of(lambda _, x: x * 2), kind(*points()).splat()
    for x in (example, pickle.loads(pickle.dumps(example))):
        with pytest.raises(ValueError, match=r"was splatted .* takes the field"):
            voxact.export(model, x, tmp_path / "m", **FOR_CLOUDS)
    assert_same(voxact.compile(model, example)(example), model(example))


def centred(x):
    return x.features - functional.broadcast(functional.global_pool(x), x.coordinate_map).features


def narrowly(m, x, features):
    return m.conv(x.with_features(features.to(m.conv.weight.dtype))).features


def root_mean_square(m, x):
    wide = narrowly(m, x, x.features).float()
    return wide * wide.pow(2).mean(1, keepdim=True).rsqrt()


WIDE_PARTS = {
    "centring in float64": (torch.float64, 4320978, lambda m, x: narrowly(m, x, centred(x))),
    "centring": (torch.float32, 1700, lambda m, x: narrowly(m, x, centred(x))),
    "scaling": (torch.float32, 65535, lambda m, x: narrowly(m, x, x.features / 65535)),
    "a narrow layer's spread": (
        torch.float16,
        3000,
        lambda m, x: narrowly(m, x, x.features).norm(3, 1),
    ),
    "squares of a narrow layer": (torch.float16, 3000, root_mean_square),
}


@pytest.mark.parametrize("name", WIDE_PARTS)
def test_what_a_model_computes_in_a_wide_dtype_stays_wide(name):
    dtype, offset, function = WIDE_PARTS[name]
    narrow = torch.float32 if dtype == torch.float64 else torch.float16
    model, x = Of(function, conv=nn.Conv(3, 4)).to(narrow), voxact.SparseTensor(*cells(dtype=dtype))
    far = x.with_features(x.features + offset)
    found, expected = voxact.compile(model, x)(far), model(far).detach()
    assert found.dtype == expected.dtype
    assert relative_error(found, expected) < TOLERANCE[narrow]


def test_a_wide_part_does_not_widen_the_layers(tmp_path):
    model = Of(lambda m, x: m.head(narrowly(m, x, centred(x)).float()), conv=nn.Conv(3, 8)).half()
    model.head = torch.nn.Linear(8, 2).eval()
    graph = graph_of(model, voxact.SparseTensor(*cells(dtype=torch.float32)), tmp_path / "m")
    dtypes = {node["op"]: node.get("dtype", graph["dtype"]) for node in graph["nodes"]}
    assert [dtypes[op] for op in ("add", "conv", "linear")] == ["float32", "float16", "float32"]


def test_casts_that_only_round_keep_the_narrow_dtype(tmp_path):
    model = Of(lambda m, x: narrowly(m, x, x.features).float().softmax(1), conv=nn.Conv(3, 4))
    x = voxact.SparseTensor(*cells(dtype=torch.float32))
    assert graph_of(model.half(), x, tmp_path / "m")["dtype"] == "float16"
    assert voxact.load(tmp_path / "m")(x).dtype == torch.float32
    model = Of(lambda m, x: narrowly(m, x, x.features.half() * 2), conv=nn.Conv(3, 4))
    assert graph_of(model.half(), x, tmp_path / "m")["dtype"] == "float16"
    model = Of(lambda m, x: m.conv(x).features.half(), conv=nn.Conv(3, 4)).float()
    assert voxact.compile(model, x)(x).dtype == torch.float16


def test_a_network_under_autocast_runs_in_the_narrow_dtype(tmp_path):
    model, x = small_u_net(3), voxact.SparseTensor(*cells(dtype=torch.float32))
    with torch.autocast("cpu", torch.bfloat16):
        graph = graph_of(
            Of(lambda m, x: m.a(x).features[:, 1:], a=model).float(), x, tmp_path / "m"
        )
    assert graph["dtype"] == "bfloat16"


def minkowski_u_net():
    def run(m, x):
        y = m.block(x)
        return ME.cat(y, y + m.up(m.down(y)))

    block = ME.modules.resnet_block.BasicBlock(3, 3, dimension=3)
    down = ME.MinkowskiConvolution(3, 3, 2, 2, dimension=3)
    up = ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3)
    return Of(run, block=block, down=down, up=up), ME.SparseTensor


def sparseconvnet_u_net():
    stem = scn.SubmanifoldConvolution(3, 3, 4, 3, False)
    model = scn.Sequential(stem, scn.UNet(3, 1, [4, 8], residual_blocks=True))
    return model, lambda *cloud: through_input_layer(4, *cloud)


@pytest.mark.parametrize("autocast", [True, False], ids=["autocast", "float32 norms"])
@pytest.mark.parametrize(
    "make", [lambda: (small_u_net(3), voxact.SparseTensor), minkowski_u_net, sparseconvnet_u_net]
)
def test_residual_additions_and_a_final_float_keep_the_narrow_dtype(make, autocast, tmp_path):
    (network, holder), given = make(), torch.float32 if autocast else torch.bfloat16
    model = Of(lambda m, x: m.a(x).features.float(), a=network).to(given)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | scn.BatchNormalization):
            module.float()
    x = holder(*cells(dtype=given))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        assert graph_of(model, x, tmp_path / "m")["dtype"] == "bfloat16"
    assert voxact.load(tmp_path / "m")(x).dtype == torch.float32


def test_casts_that_the_runtime_cannot_follow_are_refused():
    x = voxact.SparseTensor(*cells(dtype=torch.float32))
    with pytest.raises(ValueError, match=r"rounded to torch\.float16 .* remove that cast"):
        voxact.compile(Of(lambda _, x: x.features.half().float().exp()), x)
    model = Of(lambda m, x: narrowly(m, x, centred(x)), conv=nn.Conv(3, 4)).float()
    with pytest.raises(ValueError, match=r"export it with an example in torch\.float64"):
        voxact.compile(model, x)(x.to(torch.float64))


def on_grid(stride=1, count=300, **more):
    features, coordinates = cells(count)
    coordinates[:, 1:] *= stride
    return ME.SparseTensor(features, coordinates, tensor_stride=stride, **more)


def beside(x, stride):
    """`x`, once its manager holds other rows too."""
    on_grid(stride, 30, coordinate_manager=x.coordinate_manager)
    return x


def pruned(x):
    return ME.MinkowskiPruning()(x, x.F[:, 0] > 0)


def field_beside():
    return ME.TensorField(*points(), coordinate_manager=on_grid().coordinate_manager)


DOWN = ME.MinkowskiAvgPooling(2, 2, dimension=3)
UP = ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3)
GROW = ME.MinkowskiGenerativeConvolutionTranspose(3, 3, 2, 2, dimension=3)
OF_FIELD = Of(lambda _, x: x.sparse())
OTHER_ROWS = {
    "a coarser level": ([DOWN], on_grid, lambda: beside(on_grid(), 2)),
    "a level two below": ([DOWN, DOWN], on_grid, lambda: beside(on_grid(), 4)),
    "a finer level": ([UP], lambda: on_grid(2), lambda: DOWN(on_grid())),
    "pruned": ([DOWN, UP], on_grid, lambda: pruned(on_grid())),
    "inserted second": (
        [DOWN, UP],
        on_grid,
        lambda: on_grid(count=99, coordinate_manager=on_grid().coordinate_manager),
    ),
    "a field": ([OF_FIELD, DOWN, UP], lambda: ME.TensorField(*points()), field_beside),
}
SAME_ROWS = {
    "a level that no layer reaches": ([DOWN], on_grid, lambda: beside(on_grid(), 8)),
    "pruned": ([DOWN], on_grid, lambda: pruned(on_grid())),
    "generative": ([GROW], lambda: on_grid(2), lambda: pruned(DOWN(on_grid()))),
    "the model's own levels": ([DOWN, DOWN, UP, UP], on_grid, on_grid),
    "a field's": ([OF_FIELD, DOWN, UP], *[lambda: ME.TensorField(*points())] * 2),
}


@pytest.mark.parametrize("name", OTHER_ROWS)
def test_a_manager_that_holds_other_rows_is_an_error(name):
    layers, example, make = OTHER_ROWS[name]
    model = Sequential(*layers).double().eval()
    with pytest.raises(ValueError, match="manager holds other rows"):
        voxact.compile(model, example())(make())


@pytest.mark.parametrize("name", SAME_ROWS)
def test_a_manager_whose_rows_change_nothing_is_accepted(name):
    layers, example, make = SAME_ROWS[name]
    model, x = Sequential(*layers).double().eval(), make()
    compiled = voxact.compile(model, example())
    for _ in range(2):
        assert_same(compiled(x), model(x))


def test_a_result_from_pruned_rows_does_not_take_the_plain_name():
    x = on_grid()
    voxact.compile(DOWN.eval(), on_grid())(pruned(x))
    assert DOWN(x).C.equal(DOWN(ME.SparseTensor(x.F, x.C)).C)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_file_has_the_range_of_each_intensity_and_colour(reduction, tmp_path):
    coordinates = torch.nn.functional.pad(torch.arange(200).repeat(2)[:, None], (3, 0))
    features = coordinates[:, 3:].double().expand(400, 3) + 1
    x = voxact.SparseTensor(features, coordinates, reduction=reduction)
    graph = graph_of(Of(lambda _, x: x), x, tmp_path / "m", fields=["z", "Remission", "g"])
    assert json.dumps(graph["ranges"]) == '{"remission": [3.0, 198.0], "g": [3.0, 198.0]}'


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_export_keeps_the_mode_of_the_file_that_it_replaces(mode, tmp_path):
    (path := tmp_path / "m").touch()
    path.chmod(mode)
    export_segmenter(path)
    assert (path.stat().st_mode & 0o777, os.listdir(tmp_path)) == (mode, ["m"])
