"""The defects that tests/conformance/sparseconvnet/SEMANTICS.md lists, in its order."""

import pytest
import torch
from helpers import DTYPES, LAYER_TOLERANCE
from sparseconvnet_helpers import by_x, column, flat, line, ones, random_input, u_net

import voxact.sparseconvnet as scn
from benchmarks.accuracy import relative_error

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("x", [-1, 8, 2**32, 2**32 + 1, float("nan"), float("inf")])
def test_a_site_outside_the_spatial_size_is_refused(x):
    sites, message = torch.tensor([[0], [x]]), r"point 1 is .* spatial size \[8\]"
    with pytest.raises(ValueError, match=message):
        scn.InputLayer(1, 8)([sites, column([1, 2])])
    batch = scn.InputBatch(1, 8)
    batch.add_sample()
    with pytest.raises(ValueError, match=message):
        batch.set_locations(sites, column([1, 2]))
    if x != -1:
        with pytest.raises(ValueError, match=message):
            scn.BLInputLayer(1, 8)([sites[None], column([1, 2])[None]])


@pytest.mark.parametrize("rows", [1, 3])
def test_features_must_have_a_row_for_each_point_and_site(rows):
    with pytest.raises(ValueError, match=rf"\[2, planes\].*not \[{rows}, 1\]"):
        line([0, 1], [1] * rows)
    x = line([0, 1], [1, 2])
    x.features = column([1] * rows)
    layers = ones(scn.SubmanifoldConvolution, 3), scn.MaxPooling(1, 2, 2), scn.SparseToDense(1, 1)
    for layer in (*layers, scn.OutputLayer(1)):
        with pytest.raises(ValueError, match=f"have {rows} rows but there are 2 sites"):
            layer(x)


def test_other_input_that_was_not_checked():
    with pytest.raises(ValueError, match=r"not \[1, 3\]"):
        scn.InputLayer(1, 8)([torch.tensor([[0, 0, 0]]), column([1])])
    with pytest.raises(ValueError, match="point 2 repeats the site of point 0"):
        scn.InputLayer(1, 8, 0)([torch.tensor([[4], [1], [4]]), column([1, 2, 3])])
    with pytest.raises(ValueError, match="mode must be 0 to 4, not 5"):
        scn.InputLayer(1, 8, 5)
    with pytest.raises(ValueError, match="2 groups do not divide 4 and 3 planes"):
        scn.SubmanifoldConvolution(1, 4, 3, 3, False, groups=2)


def test_batch_size_counts_without_a_sample_column():
    x = scn.InputLayer(1, 2)([torch.tensor([[1]]), column([5]), 3])
    assert scn.SparseToDense(1, 1)(x).tolist() == [[[0, 5]], [[0, 0]], [[0, 0]]]


def test_tensors_may_have_any_strides():
    sites = torch.tensor([[0, 1, 3], [0, 0, 0]]).t()
    x = scn.InputLayer(1, 4)([sites, column([0, 0, 0])])
    x.features = torch.tensor([[1.0, 9], [10, 9], [100, 9]])[:, :1]
    assert by_x(ones(scn.SubmanifoldConvolution, 3)(x)) == {0: 11, 1: 11, 3: 100}

    features = torch.tensor([[1.0, 4], [2, 3], [5, 6]], requires_grad=True)
    pooled = scn.MaxPooling(1, 2, 2)(line([0, 1, 3], features))
    pooled.features.backward(torch.tensor([[1.0, 3], [2, 4]]).t())
    assert features.grad.tolist() == [[0, 2], [1, 0], [3, 4]]


def test_dense_to_sparse_keeps_the_locations():
    grid = torch.zeros(2, 1, 3, 4)
    grid[0, 0, 1, 2], grid[1, 0, 0, 3], grid[1, 0, 2, 0] = 1, 2, 3
    x = scn.DenseToSparse(2)(grid)
    assert x.get_spatial_locations().tolist() == [[1, 2, 0], [0, 3, 1], [2, 0, 1]]
    assert torch.equal(scn.SparseToDense(2, 1)(x), grid)


def test_a_norm_leaves_the_gradient_that_it_is_handed():
    def residual(features):
        x = line([0, 1, 3, 4], features)
        return scn.AddTable()([x, scn.BatchNormReLU(2).double()(x)]).features

    assert torch.autograd.gradcheck(residual, torch.randn(4, 2).double().requires_grad_())


def test_a_norm_has_a_gradient_in_evaluation_mode():
    norm, features = scn.BatchNormLeakyReLU(1, 0, leakiness=0.25).eval(), column([-1, 1])
    norm.running_var.fill_(4)
    norm(line([0, 1], features.requires_grad_())).features.sum().backward()
    assert flat(features.grad) == [0.125, 0.5]


def test_one_row_leaves_a_norms_running_moments():
    norm = scn.BatchNormalization(1, momentum=0.5)
    assert flat(norm(line([0], [6])).features) == [0]
    assert (norm.running_mean.item(), norm.running_var.item()) == (0, 1)


def test_a_norm_takes_a_large_mean():
    features = 1000 + torch.randn(100_000, 1)
    found = scn.BatchNormalization(1)(scn.SparseConvNetTensor(features)).features
    assert (
        relative_error(
            found.detach(),
            torch.nn.functional.batch_norm(features.double(), None, None, training=True, eps=1e-4),
        )
        < 1e-4
    )


def test_two_downsamplings_to_one_size_keep_their_own_sites():
    x = line([1, 7], [1, 10], size=9)
    wide, narrow = ones(scn.Convolution, 3, 3)(x), ones(scn.Convolution, 5, 2)(x)
    assert (by_x(wide), by_x(narrow)) == ({0: 1, 2: 10}, {0: 1, 2: 10})
    x = line([3], [1], size=9)
    wide, narrow = ones(scn.Convolution, 3, 3)(x), ones(scn.Convolution, 5, 2)(x)
    assert (by_x(wide), by_x(narrow)) == ({1: 1}, {0: 1, 1: 1})
    assert by_x(ones(scn.Deconvolution, 3, 3)(wide)) == {3: 1}
    assert by_x(ones(scn.Deconvolution, 5, 2)(narrow)) == {3: 2}
    with pytest.raises(ValueError, match="not the same sites"):
        scn.AddTable()([wide, narrow])


def test_a_convolution_of_size_and_stride_1_keeps_its_rows():
    assert by_x(ones(scn.Convolution, 1, 1)(line([5, 2], [1, 10]))) == {5: 1, 2: 10}


def test_there_is_no_way_back_to_what_never_was():
    x = line([1], [5])
    with pytest.raises(ValueError, match=r"no sites at spatial size \[16\], only at \[\[8\]\]"):
        ones(scn.Deconvolution, 2, 2)(x)
    assert by_x(x) == {1: 5}
    with pytest.raises(ValueError, match="no link to input points"):
        scn.OutputLayer(1)(ones(scn.FullConvolution, 2, 2)(x))


def test_a_network_trains_on_no_rows():
    x = line([], [])
    assert scn.JoinTable()([x, x, x]).features.shape == (0, 3)
    network = u_net()
    network(random_input(2, points=0)).sum().backward()
    assert all(not parameter.grad.any() for parameter in network.parameters())


def test_max_pooling_that_drops_planes_has_the_right_gradient():
    features = torch.tensor([[9.0, 1], [0, 2]], requires_grad=True)
    pooled = scn.MaxPooling(1, 2, 2, nFeaturesToDrop=1)(line([0, 1], features)).features
    pooled.sum().backward()
    assert (pooled.tolist(), features.grad.tolist()) == ([[2]], [[0, 0], [0, 1]])


def test_input_spatial_size_runs_every_layer_backwards():
    for layer in (
        scn.UnPooling(1, 3, 2),
        ones(scn.Deconvolution, 3, 2),
        ones(scn.FullConvolution, 3, 2),
    ):
        size = scn.Sequential(scn.InputLayer(1, 4), layer).input_spatial_size(torch.tensor([9]))
        assert (size.tolist(), size.dtype) == ([4], torch.int64)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_floating_dtype_works(dtype):
    network, (sites, features) = u_net().to(dtype), random_input(2, dtype=dtype)
    found = network([sites, features])
    found.sum().backward()
    expected = network.double()([sites, features.double()])
    assert found.dtype == dtype
    assert relative_error(found.detach(), expected.detach()) <= 16 * LAYER_TOLERANCE[dtype]


def test_what_always_raised():
    x = line([0, 3], column([1, 3]).requires_grad_())
    assert (x.requires_grad, x.detach().requires_grad, by_x(x.detach())) == (True, False, by_x(x))

    pair = scn.SparseConvNetTensor(torch.tensor([[1.0, 3]]))
    assert flat(scn.SparseGroupNorm(1, 2, eps=1e-12)(pair).features) == pytest.approx([-1, 1])

    norm = scn.MeanOnlyBNLeakyReLU(1, leakiness=0.5)
    torch.nn.init.constant_(norm.bias, 0.5)
    assert flat(norm(x).features) == [-0.25, 1.5]

    coarse = ones(scn.Convolution, 2, 2)(x)
    assert by_x(ones(scn.Deconvolution, 2, 2).fullForward(coarse)) == {0: 1, 1: 1, 2: 3, 3: 3}
    assert by_x(ones(scn.FullConvolution, 2, 2).deconvolutionForward(coarse)) == {0: 1, 3: 3}


def test_an_integrated_linear_network_adds_the_scores_of_its_levels():
    network = scn.FullConvolutionalNetIntegratedLinear(3, 1, [2, 3, 4], nClasses=5)
    x, scores = scn.InputLayer(3, 8)(random_input(2)), []
    for layer in network.modules():
        if isinstance(layer, scn.NetworkInNetwork):
            layer.register_forward_hook(lambda _, __, result: scores.append(result))
    found, up = network(x).features, scn.UnPooling(3, 2, 2)
    expected = scores[0].features + up(scores[1]).features + up(up(scores[2])).features
    assert found.shape == (len(x.features), 5)
    torch.testing.assert_close(found, expected)
