"""An accelerated backbone, in the middle of eager code that uses its sparse results."""

import pytest
import torch
from accelerate_helpers import Spconv, Twins, cloud, working_dtype
from torch import nn

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv

pytestmark = pytest.mark.usefixtures("device")


class Levels(nn.Module):
    """Returns what each layer gives. `enter` makes a sparse tensor of the arguments."""

    def __init__(self, *layers, enter=lambda x: x):
        super().__init__()
        self.layers, self.enter = nn.ModuleList(layers), enter

    def forward(self, *given):
        found = [self.enter(*given)]
        for layer in self.layers:
            found.append(layer(found[-1]))
        return found[1:]


def both_ways(layers, enter, then, inside):
    if inside:
        return Twins(Levels(*layers, enter=enter), then=lambda result, *_: then(*result))
    return Twins(Levels(*layers), lambda *x: (enter(*x),), lambda result, _: then(*result))


def eager(layer):
    return layer.to(working_dtype())


def with_repeats(points):
    features, rows = cloud(points)
    return features, torch.cat([rows[:-10], rows[:10]])


INSIDE = pytest.mark.parametrize("inside", [False, True], ids=["given", "made inside"])


@INSIDE
def test_a_native_decoder_returns_to_the_finer_level(inside):
    up = eager(voxact.nn.ConvTranspose(4, 4, 2, stride=2))

    def then(fine, coarse):
        return up(coarse) + fine, voxact.functional.global_pool(coarse), coarse.coordinates()

    layers = voxact.nn.Conv(3, 4), voxact.nn.Conv(4, 4, 2, stride=2)
    both_ways(layers, voxact.SparseTensor, then, inside).assert_replays()


def me_layers():
    return [
        ME.MinkowskiConvolution(c, 4, 3, stride, dimension=3)
        for c, stride in ((3, 1), (4, 2), (4, 2))
    ]


@INSIDE
def test_a_minkowski_decoder_uses_the_keys(inside):
    up = eager(ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3))
    pool = ME.MinkowskiAvgPooling(2, 2, dimension=3)

    def then(fine, middle, coarse):
        assert coarse.coordinate_map_key == ME.CoordinateMapKey([4] * 3)
        joined = ME.cat(up(coarse), middle, pool(fine))
        whole = ME.MinkowskiBroadcastAddition()(fine, ME.MinkowskiGlobalAvgPooling()(coarse))
        return joined, whole, up(middle) + fine, coarse.C

    both_ways(me_layers(), ME.SparseTensor, then, inside).assert_replays()


@pytest.mark.parametrize("kind", [ME.SparseTensor, ME.TensorField])
def test_a_result_is_sliced_by_the_input(kind):
    enter = ME.TensorField.sparse if kind is ME.TensorField else lambda x: x
    up = eager(ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3))
    twins = Twins(
        Levels(*me_layers(), enter=enter),
        lambda features, rows: (kind(features, rows),),
        lambda result, x: [up(up(result[-1])).slice(x), *(y.slice(x) for y in result)],
    )
    twins.assert_replays(with_repeats(100), with_repeats(300))


class Slices(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(*me_layers()[:2])

    def forward(self, x):
        y = self.net(x)
        return y.slice(x), ME.MinkowskiGlobalMaxPooling()(y), y


def test_a_model_returns_points_and_samples():
    def then(result, x):
        field, samples, y = result
        return field, field.C, ME.MinkowskiBroadcastMultiplication()(y, samples)

    twins = Twins(Slices(), lambda *given: (ME.SparseTensor(*given),), then)
    twins.assert_replays(with_repeats(100), with_repeats(300))


def test_a_second_input_in_one_manager_keeps_its_own_levels():
    def wrap(features, rows):
        first = ME.SparseTensor(*cloud())
        return (ME.SparseTensor(features, rows, coordinate_manager=first.coordinate_manager),)

    def then(result, x):
        return result, ME.MinkowskiMaxPooling(2, 2, dimension=3)(result[0]) * result[1]

    Twins(Levels(*me_layers()), wrap, then).assert_replays()


def test_a_decoder_that_lands_on_levels_of_its_input_runs_eagerly():
    down = eager(ME.MinkowskiConvolution(3, 3, 2, 2, dimension=3))
    up = ME.MinkowskiConvolutionTranspose(3, 4, 2, 2, dimension=3)
    twins = Twins(up, lambda *given: (down(ME.SparseTensor(*given)),))
    with pytest.warns(UserWarning, match="manager holds other rows"):
        twins.step(*cloud())


def fitted(features, rows):
    sample, *corner = rows.amax(0).tolist()
    return spconv.SparseConvTensor(features, rows, [size + 20 for size in corner], sample + 1)


def fitted_by_tensors(features, rows):
    return spconv.SparseConvTensor(features, rows, rows[:, 1:].amax(0) + 20, rows[:, 0].max() + 1)


def fixed(features, rows):
    return spconv.SparseConvTensor(features, rows, [12, 12, 12], 3)


def spconv_layers():
    return (
        spconv.SubMConv3d(3, 4, 3, indice_key="near"),
        spconv.SparseConv3d(4, 4, 3, 2, 1, indice_key="down"),
    )


@INSIDE
@pytest.mark.parametrize("enter", [fitted, fitted_by_tensors, fixed])
def test_an_spconv_decoder_uses_the_keys_and_the_shape(enter, inside):
    up = eager(spconv.SparseInverseConv3d(4, 4, 3, indice_key="down"))
    near = eager(spconv.SubMConv3d(4, 4, 3, indice_key="near"))

    def then(fine, coarse):
        assert [*coarse.indice_dict] == ["near", "down"]
        back = near(up(coarse) + fine)
        sizes = torch.tensor([*back.spatial_shape, back.batch_size])
        return back, back.indices, coarse.indices, coarse.dense(), sizes

    clouds = cloud(300), with_repeats(200), cloud(100, extent=7, samples=3)
    both_ways(spconv_layers(), enter, then, inside).assert_replays(*clouds)


class Rebuilds(nn.Module):
    def forward(self, x):
        return spconv.SparseConvTensor(x.features.sin(), x.indices, x.spatial_shape, x.batch_size)


def test_a_block_may_pass_the_shape_on():
    near, down = spconv_layers()
    layers = near, Rebuilds(), down, spconv.SparseConvTranspose3d(4, 2, 2, 2)
    both_ways(layers, fitted, lambda *found: [x.dense() for x in found], True).assert_replays()


class Scales(nn.Module):
    def forward(self, x):
        return x.replace_feature(x.features / x.spatial_shape[0])


@INSIDE
def test_a_shape_that_is_used_as_a_number_is_not_frozen(inside):
    twins = both_ways([*spconv_layers(), Scales()], fitted, lambda *found: found, inside)
    for extent in (8, 12, 8):
        twins.step(*cloud(extent=extent))


def tight(features, rows):
    return spconv.SparseConvTensor(features, rows, rows.amax(0)[1:] + 1, 2)


def clouds_of_each_parity():
    return [cloud(200, extent=extent) for extent in (8, 10, 7, 9, 12, 11)]


@INSIDE
def test_an_edge_that_moves_still_cuts_rows_off(inside):
    layers = (
        *spconv_layers(),
        spconv.SparseConv3d(4, 4, 2, 2),
        spconv.SparseConvTranspose3d(4, 2, 3, 2, 1),
    )
    twins = both_ways(layers, tight, lambda *found: [x.dense() for x in found], inside)
    twins.assert_replays(*clouds_of_each_parity())


def test_an_inverse_layer_returns_from_rows_that_an_edge_has_cut():
    Twins(Spconv(margin=1)).assert_replays(*clouds_of_each_parity())


def test_samples_are_pooled_for_any_batch_size():
    layers = *spconv_layers(), spconv.SparseGlobalAvgPool()
    twins = both_ways(layers, fitted, lambda *found: found[-1], True)
    twins.assert_replays(cloud(), cloud(samples=4), cloud(samples=1))
    features, rows = cloud()
    with pytest.warns(UserWarning, match="one of them has no rows"):
        twins.step(features, rows * torch.tensor([2, 1, 1, 1], dtype=rows.dtype))


def test_the_keys_of_an_input_are_kept_and_shared():
    stem = eager(spconv.SubMConv3d(3, 3, 3, indice_key="near"))
    first = eager(spconv.SparseConv3d(3, 3, 2, 2, indice_key="first"))
    ups = [
        eager(spconv.SparseInverseConv3d(4, 4, k, indice_key=key))
        for k, key in ((3, "down"), (2, "first"))
    ]

    def then(fine, coarse):
        return ups[1](ups[0](coarse))

    both_ways(spconv_layers(), lambda *x: stem(first(fitted(*x))), then, False).assert_replays()


class ScnInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = scn.InputLayer(3, 16, mode=4)

    def forward(self, features, rows):
        return self.layer([rows.roll(-1, 1), features])


@INSIDE
def test_a_sparseconvnet_decoder_uses_the_metadata(inside):
    up = eager(scn.Deconvolution(3, 4, 4, 2, 2, False))

    def then(fine, coarse):
        assert fine.metadata is coarse.metadata
        points = scn.OutputLayer(3)(scn.JoinTable()([up(coarse), fine]))
        return (
            points,
            scn.SparseToDense(3, 4)(coarse),
            coarse.get_spatial_locations().to(points.device),
        )

    layers = scn.SubmanifoldConvolution(3, 3, 4, 3, True), scn.Convolution(3, 4, 4, 2, 2, False)
    both_ways(layers, ScnInput(), then, inside).assert_replays(with_repeats(100), with_repeats(300))


def test_a_model_that_writes_to_its_input_runs_eagerly():
    model = nn.Sequential(ME.MinkowskiReLU(inplace=True), *me_layers())
    x = ME.SparseTensor(*cloud(dtype=torch.float32))
    with pytest.warns(UserWarning, match="changes its argument input"):
        voxact.accelerate(model)(x)
    assert x.F.min() == 0


def test_a_model_with_two_clouds_runs_eagerly():
    x = ME.SparseTensor(*cloud())
    with pytest.warns(UserWarning, match="a model takes one cloud"):
        voxact.accelerate(ME.MinkowskiUnion())(x, x)
