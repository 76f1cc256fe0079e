"""FlexGEMM's grid sampling and space-filling curves."""

import pytest
import torch
import torch.nn.functional as F

from voxact.flex_gemm.ops.grid_sample import grid_sample_3d, grid_sample_3d_torch
from voxact.flex_gemm.ops.serialize import decode_seq, encode_seq

pytestmark = pytest.mark.usefixtures("device")
SHAPE = torch.Size([2, 3, 4, 5, 6])


def cloud():
    coords = (torch.rand(2, 4, 5, 6) < 0.3).nonzero().int()
    return torch.randn(len(coords), 3, dtype=torch.float64, requires_grad=True), coords


def dense_sample(feats, coords, grid, mode):
    """The last channel of the volume is 1 where there is a row."""
    volume = feats.new_zeros(2, 4, 5, 6, 4).index_put(
        tuple(coords.T), F.pad(feats, (0, 1), value=1)
    )
    places = (2 * grid / grid.new_tensor(SHAPE[2:]) - 1).flip(-1)[:, :, None, None]
    mode = {"trilinear": "bilinear"}.get(mode, mode)
    sums = F.grid_sample(volume.movedim(-1, 1), places, mode, align_corners=False)[..., 0, 0].mT
    return sums[..., :3] / sums[..., 3:].clamp_min(1e-12)


@pytest.mark.parametrize("mode", ["trilinear", "nearest"])
def test_a_sample_is_torchs_renormalised(mode):
    feats, coords = cloud()
    grid = (9 * torch.rand(2, 500, 3, dtype=torch.float64) - 2).requires_grad_()
    out, expected = (
        grid_sample_3d(feats, coords, SHAPE, grid, mode),
        dense_sample(feats, coords, grid, mode),
    )
    torch.testing.assert_close(out, expected)
    upstream = torch.randn_like(out)
    out.backward(upstream)
    torch.testing.assert_close(feats.grad, torch.autograd.grad(expected, feats, upstream)[0])
    assert grid.grad is None


def test_the_torch_variant_has_a_gradient_for_the_places():
    (feats, coords), grid = (
        cloud(),
        (5 * torch.rand(2, 50, 3, dtype=torch.float64)).requires_grad_(),
    )
    found = grid_sample_3d_torch(feats, coords, SHAPE, grid)
    expected = dense_sample(feats, coords, grid, "trilinear")
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), (feats, grid)) for x in (found, expected))
    )


@pytest.mark.parametrize("mode", ["trilinear", "nearest"])
def test_only_the_first_row_of_a_cell_inside_the_shape_is_read(mode):
    coords = torch.tensor([[0, 3, 0, 0], [0, 3, 0, 0], [0, 4, 0, 0], [0, -1, 0, 0]])
    xs = [3.9, 4.5, -0.5, 1e30, -torch.inf]
    grid = torch.tensor([[[x, 0.5, 0.5] for x in xs]])
    out = grid_sample_3d(torch.tensor([[2.0], [3], [5], [7]]), coords, SHAPE, grid, mode)
    assert out.flatten().tolist() == [2, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_faint_corner_is_renormalised_without_underflow(dtype):
    feats = torch.tensor([[0.25]], dtype=dtype, requires_grad=True)
    grid = torch.full((1, 1, 3), 1.499)
    out = grid_sample_3d(feats, torch.zeros(1, 4, dtype=torch.int32), SHAPE, grid)
    out.backward()
    assert (out.dtype, out.item(), feats.grad.item()) == (dtype, 0.25, 1)


@pytest.mark.parametrize("mode", ["trilinear", "nearest"])
def test_no_rows_give_zeros_and_no_places_nothing(mode):
    feats, coords = cloud()
    out = grid_sample_3d(feats[:0], coords[:0], SHAPE, torch.rand(2, 5, 3), mode)
    assert out.equal(feats.new_zeros(2, 5, 3))
    assert grid_sample_3d(feats, coords, SHAPE, torch.rand(2, 0, 3), mode).shape == (2, 0, 3)


def test_labels_can_be_sampled_by_the_nearest_cell():
    coords, grid = torch.tensor([[0, 1, 1, 1]]), torch.tensor([[[1.9, 1, 1], [2, 1, 1]]])
    assert grid_sample_3d(torch.tensor([[7]]), coords, SHAPE, grid, "nearest").tolist() == [
        [[7], [0]]
    ]
    with pytest.raises(ValueError, match="only be sampled in the mode 'nearest'"):
        grid_sample_3d(torch.tensor([[7]]), coords, SHAPE, grid)


def test_a_bad_argument_of_a_sample_is_named():
    (feats, coords), grid = cloud(), torch.rand(2, 5, 3)
    for arguments, message in (
        ((feats, coords, SHAPE, grid, "cubic"), "mode must be"),
        ((feats[1:], coords, SHAPE, grid), "feats must be"),
        ((feats, coords[:, 1:], SHAPE, grid), "coords must be"),
        ((feats, coords, SHAPE, grid[0]), "grid must be"),
        ((feats, coords, SHAPE, grid * torch.nan), "(?i)nan|finite"),
    ):
        with pytest.raises(ValueError, match=message):
            grid_sample_3d(*arguments)


def test_a_z_order_code_interleaves_bits_below_the_batch_index():
    coords = torch.tensor([[0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0], [0, 2, 0, 3], [1, 0, 0, 0]])
    assert encode_seq(coords, (2, 1, 4, 4, 4)).tolist() == [1, 2, 4, 41, 64]
    assert encode_seq(coords, (2, 1, 4096, 4, 4))[-1] == 2**36


def test_a_hilbert_curve_visits_every_cell_by_single_steps():
    shape = (1, 1, 16, 16, 16)
    cells = decode_seq(torch.arange(16**3), shape, "hilbert")
    assert len(cells.unique(dim=0)) == 16**3
    assert (cells.diff(dim=0).abs().sum(1) == 1).all()


@pytest.mark.parametrize("mode", ["z_order", "hilbert"])
@pytest.mark.parametrize(
    ("samples", "side", "dtype"),
    [(3, 1, torch.int32), (4, 1024, torch.int32), (5, 1024, torch.int64), (2, 2**21, torch.int64)],
)
def test_decoding_undoes_encoding_up_to_the_sign_bit(mode, samples, side, dtype):
    coords = torch.cat([torch.randint(samples, (99, 1)), torch.randint(side, (99, 3))], 1).int()
    codes = encode_seq(coords, shape := (samples, 1, side, side, side), mode)
    assert codes.dtype == dtype
    assert decode_seq(codes, shape, mode).equal(coords)


def test_a_row_or_a_shape_that_no_code_holds_is_refused():
    with pytest.raises(ValueError, match=r"row 1, \[0, 0, -1, 0\], is outside"):
        encode_seq(torch.tensor([[0, 0, 0, 0], [0, 0, -1, 0]]), SHAPE)
    with pytest.raises(ValueError, match="needs 66 bits"):
        decode_seq(torch.tensor([0]), (1, 1, 2**22, 1, 1))
