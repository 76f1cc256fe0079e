"""Dense grids in exported models: their reshapes in each dialect, and torch's layers on them."""

import pytest
import torch
from export_helpers import Of, assert_same, exported, shaken
from torch import nn
from torch.nn import functional as F

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv

SHAPE = [3, 8, 10]


def rows(count, samples, channels=4, shape=SHAPE, empty=()):
    """Features and indices, of which some repeat a site."""
    used = torch.tensor([sample for sample in range(samples) if sample not in empty])
    places = [
        used[torch.randint(len(used), (count,))],
        *(torch.randint(n, (count,)) for n in shape),
    ]
    return torch.randn(count, channels, dtype=torch.float64), torch.stack(places, 1).int()


def sparse(count, samples, **options):
    return spconv.SparseConvTensor(*rows(count, samples, **options), SHAPE, samples)


def assert_exports(model, make=sparse, example_samples=2):
    """On other numbers of samples, of which the last, a middle one or all may be empty."""
    both = exported(shaken(model), make(60, example_samples))
    for x in (make(9, 1), make(150, 4, empty=(1, 3)), make(0, 2)):
        arguments = x if type(x) is tuple else (x,)
        with torch.no_grad():
            for loaded in both:
                assert_same(loaded(*arguments), model(*arguments))


def folded(grid):
    samples, channels, depth, height, width = grid.shape
    return grid.view(samples, channels * depth, height, width)


@pytest.mark.parametrize("example_samples", [1, 3])
def test_reshapes(example_samples, device):
    def forward(m, x):
        grid, last = x.dense(), x.dense(channels_first=False)
        return [
            grid,
            last,
            folded(grid),
            grid.flatten(1),
            grid.flatten(2).transpose(1, 2),
            grid.permute(0, 2, 1, 3, 4).reshape(grid.size(0), -1, 8, 10),
            grid.permute(0, 4, 3, 1, 2).contiguous(),
            last.view(-1, 4),
            last.view(x.batch_size, -1, 2),
            grid.view(-1, 2, 2, 3, 8, 10).permute(0, 1, 3, 4, 5, 2),
            grid.view(-1, 4, 3, 4, 2, 5, 2).permute(0, 1, 4, 6, 2, 3, 5),
            grid[:, 1:3],
            grid[:, 3],
            grid[:, ::2, 1, 2:7, 1::3],
            grid.unsqueeze(1).clone(),
        ]

    assert_exports(Of(forward), example_samples=example_samples)


def test_a_reshaped_grid_is_written_once(tmp_path):
    model = Of(lambda m, x: x.dense().permute(0, 2, 1, 3, 4).contiguous().flatten(1, 2))
    voxact.export(model, sparse(60, 2), tmp_path / "model")
    nodes = voxact.load(tmp_path / "model")._nodes
    assert [node["op"] for node in nodes] == ["points", "input", "voxelize", "all_rows", "dense"]


def test_to_dense_after_strided_layers(device):
    down = spconv.SparseConv3d(4, 5, 3, (1, 2, 2), 1)
    net = spconv.SparseSequential(down, nn.ReLU(), spconv.ToDense(), nn.Conv3d(5, 2, 2))
    assert_exports(Of(lambda m, x: m.net(x), net=net))


def stated(count, samples, **options):
    features, indices = rows(count, samples, **options)
    return {"features": features, "coordinates": indices, "batch_size": samples}


def test_a_native_grid(device):
    def forward(m, batch):
        x = m.down(voxact.SparseTensor(batch["features"], batch["coordinates"], reduction="sum"))
        return voxact.functional.to_dense(x, (batch["batch_size"], 3, 6, 5), origin=(-2, -2, 0))

    assert_exports(Of(forward, down=voxact.nn.Conv(4, 3, 2, stride=2)), stated)


def test_a_minkowski_grid(device):
    def forward(m, batch):
        x = m.down(ME.SparseTensor(batch["features"], batch["coordinates"]))
        shape = torch.Size([batch["batch_size"], 3, 5, 8, 10])
        low = torch.IntTensor([-2, 0, 0])
        return x.dense(shape)[0], x.dense(shape, low, contract_stride=False)[0].flatten(1, 2)

    assert_exports(Of(forward, down=ME.MinkowskiConvolution(4, 3, 2, 2, dimension=3)), stated)


@pytest.mark.parametrize("states", [True, False])
def test_a_sparseconvnet_classifier(states, device):
    def listed(count, samples, **options):
        features, indices = rows(count, samples, shape=[6, 6], **options)
        return [indices.roll(-1, 1).long(), features, samples][: 2 + states]

    def forward(m, x):
        fine = m.down(m.enter(x))
        hidden = m.dense(m.whole(fine)).view(-1, 5)
        return F.log_softmax(m.head(hidden.relu()), 1), m.wide(m.grid(fine).flatten(1))

    layers = {
        "enter": scn.InputLayer(2, 6),
        "down": scn.Convolution(2, 4, 3, 2, 2, False),
        "whole": scn.Convolution(2, 3, 5, 3, 1, False),
        "dense": scn.SparseToDense(2, 5),
        "grid": scn.SparseToDense(2, 3),
    }
    model = Of(forward, **layers, head=nn.Linear(5, 7), wide=nn.Linear(27, 2))
    loaded, _ = exported(shaken(model), listed(60, 2))
    for x in (listed(9, 1), listed(90, 5, empty=(1, 4))):
        with torch.no_grad():
            assert_same(loaded(x), model(x))


LAYERS = {
    "convolutions": lambda: [
        nn.Conv2d(12, 6, 3, padding=1),
        nn.Conv2d(12, 6, (2, 3), (2, 1), (0, 3), (1, 2), groups=3, bias=False),
        nn.Conv2d(12, 12, 3, 2, groups=12),
        nn.Conv2d(12, 5, 1),
        nn.Conv2d(12, 5, 1, 3, 2),
        nn.Conv2d(12, 5, 3, padding="same", padding_mode="reflect"),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(12, 3, 5, 2)),
    ],
    "transposed": lambda: [
        nn.ConvTranspose2d(12, 5, 2, 2),
        nn.ConvTranspose2d(12, 5, 1, 1, bias=False),
        nn.ConvTranspose2d(12, 6, 3, (2, 3), 1, (1, 2), groups=2),
        nn.ConvTranspose2d(12, 3, 2, 3, dilation=2),
    ],
    "padding": lambda: [
        nn.Sequential(nn.ZeroPad2d((1, 0, 2, 3)), nn.Conv2d(12, 4, 3, 2, 1)),
        nn.Sequential(nn.ZeroPad2d((-1, 2, 0, -2)), nn.Conv2d(12, 4, 3)),
        nn.Sequential(nn.ZeroPad2d(1), nn.ReLU(), nn.ConvTranspose2d(12, 4, 2)),
        nn.ConstantPad2d((1, 2, 0, -1), 2.5),
        nn.Sequential(nn.ConstantPad2d((0, 1, 0, 1), -torch.inf), nn.MaxPool2d(2, 1)),
        nn.ReplicationPad2d((2, 0, 1, 3)),
    ],
    "pools": lambda: [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d((2, 3), dilation=(2, 1), ceil_mode=True),
        nn.AvgPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.AdaptiveMaxPool2d((3, 1)),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 3)),
    ],
    "upsampling": lambda: [
        nn.Upsample(scale_factor=2),
        nn.Upsample((11, 7)),
        nn.Upsample(scale_factor=1.7, mode="nearest-exact"),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Upsample((5, 13), mode="bilinear", align_corners=True),
    ],
    "by cell": lambda: [
        nn.Sequential(nn.BatchNorm2d(12), nn.ReLU(inplace=True), nn.Dropout2d()),
        nn.Sequential(nn.PReLU(12), nn.SiLU(), nn.LeakyReLU(0.2), nn.GELU(), nn.ReLU6()),
        nn.Softmax(1),
        nn.Softmax(-1),
        nn.Sequential(nn.Linear(10, 3), nn.LayerNorm(3)),
    ],
}


@pytest.mark.parametrize("kind", LAYERS)
def test_torch_s_layers(kind, device):
    def forward(m, x):
        grid = folded(x.dense())
        return [layer(grid) for layer in m.layers]

    assert_exports(Of(forward, layers=nn.ModuleList(LAYERS[kind]())))


@pytest.mark.parametrize("example_samples", [1, 2])
def test_torch_s_functions(example_samples, device):
    def forward(m, x):
        grid = x.dense()
        y = m.conv(folded(grid))
        edited = y.clone()
        edited[:, 1:3].sigmoid_()
        edited[:, 0] = y[:, 5].exp()
        edited += y
        anchors = y.permute(0, 2, 3, 1).reshape(y.shape[0], -1, 3)
        return [
            edited,
            torch.cat([y, folded(grid), y[:, :1]], 1),
            torch.cat([y, 2 * y], 3),
            y * y.mean((2, 3), keepdim=True).sigmoid() - y[:, :1],
            y * torch.arange(6.0).view(6, 1, 1) + 1,
            y + torch.arange(10.0),
            torch.maximum(y[:, :3], y[:, 3:]).clamp(-0.5, 0.5),
            y[:, [4, 0]].flip(2, 3),
            F.normalize(y + 1, dim=1),
            anchors.sigmoid(),
            anchors.softmax(-1),
            m.linear(y.permute(0, 2, 3, 1)),
            grid.sum(2),
            grid.amax(1),
            grid.max(2).values.tanh(),
            grid.cos(),
            y * (y == F.max_pool2d(y, 3, 1, 1)),
            torch.where(y[:, :1] > 0, y, 0.5),
            y > 0,
        ]

    model = Of(forward, conv=nn.Conv2d(12, 6, 3, padding=1), linear=nn.Linear(6, 2))
    assert_exports(model, example_samples=example_samples)


def round_trips():
    """Models that go from rows to a grid, through a dense layer, and back to rows."""

    def dense(channels=4):
        return nn.Sequential(nn.Conv3d(channels, 2, 3, padding=1, bias=False), nn.ReLU())

    def native(m, b):
        x = m.down(voxact.SparseTensor(b["features"], b["coordinates"], reduction="sum"))
        grid = m.dense(voxact.functional.to_dense(x, (b["batch_size"], 3, 4, 5), origin=(-2, 0, 0)))
        back = voxact.functional.from_dense(grid, onto=x.coordinate_map, origin=(-2, 0, 0))
        return back.features + x.features[:, :2], voxact.functional.from_dense(grid, stride=2)

    def minkowski(m, b):
        x = ME.SparseTensor(b["features"], b["coordinates"])
        grid = m.dense(x.dense((b["batch_size"], 4, *SHAPE))[0])
        return ME.to_sparse(grid, coordinates=x.C).F, m.after(ME.to_sparse(grid)).F

    def from_above(m, x):
        flat = m.dense(folded(x.dense())).relu().permute(0, 2, 3, 1)
        return (y := m.after(spconv.SparseConvTensor.from_dense(flat))), y.dense()

    def listed(count, samples, **options):
        features, indices = rows(count, samples, **options)
        return [indices.roll(-1, 1).long(), features, samples]

    after = ME.MinkowskiConvolution(2, 3, 3, dimension=3)
    flat = {"dense": nn.Conv2d(12, 2, 1, bias=False), "after": spconv.SparseConv2d(2, 3, 3, 2)}
    there = scn.InputLayer(3, SHAPE), scn.SparseToDense(3, 4)
    back = (
        scn.DenseToSparse(3),
        scn.SubmanifoldConvolution(3, 2, 3, 3, True),
        scn.SparseToDense(3, 3),
    )
    return {
        "native": (Of(native, down=voxact.nn.Conv(4, 4, 2, stride=2), dense=dense()), stated),
        "minkowski": (Of(minkowski, dense=dense(), after=after), stated),
        "spconv": (Of(from_above, **flat), sparse),
        "sparseconvnet": (nn.Sequential(*there, dense(), *back), listed),
    }


@pytest.mark.parametrize("dialect", ["native", "minkowski", "spconv", "sparseconvnet"])
def test_from_a_grid_back_to_rows(dialect, device):
    assert_exports(*round_trips()[dialect])


def test_a_fixed_batch_size_stays(device):
    model = Of(lambda m, f, c: spconv.SparseConvTensor(f, c, SHAPE, 3).dense().relu())
    loaded, _ = exported(model, rows(60, 2))
    for given in (rows(20, 1), rows(90, 3)):
        assert_same(loaded(*given), model(*given))


@pytest.mark.parametrize("column", [0, 2])
def test_a_row_outside_the_grid_is_named_and_the_next_call_works(column, device):
    model = Of(lambda m, f, c: spconv.SparseConvTensor(f, c, SHAPE, 2).dense())
    features, indices = rows(60, 2)
    bad = indices.clone()
    bad[17, column] = 8
    for loaded in exported(model, (features, indices)):
        with pytest.raises(ValueError, match=r"row 17 is .* not in the dense grid of 2 samples"):
            loaded(features, bad)
        assert_same(loaded(features, indices), model(features, indices))


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize(
    ("cause", "function"),
    [
        ("picks among the samples", lambda grid: grid[0]),
        ("picks among the samples", lambda grid: grid.transpose(0, 1)),
        ("across the samples", lambda grid: grid.sum(0)),
        ("across the samples", lambda grid: torch.cat([grid, grid])),
        ("cuts across the axes", lambda grid: grid.flatten(2)[:, :, 5:25]),
        ("writes to some cells", lambda grid: (grid[:, :, 1].relu_(), grid)[1]),
        ("varies on several axes", lambda grid: grid + torch.ones(8, 10)),
        ("unknown operation on a dense grid", lambda grid: F.group_norm(grid, 2)),
        ("row count", lambda grid: grid / grid.shape[0]),
    ],
)
def test_refusals(cause, function, samples):
    with pytest.raises(ValueError, match=cause):
        exported(Of(lambda m, x: function(x.dense())), sparse(60, samples))


@pytest.mark.parametrize(
    "function",
    [
        lambda f, c: spconv.SparseConvTensor(f, c, SHAPE, c[:, 0].max() + 1).dense(),
        lambda f, c: spconv.SparseConvTensor(f, c, c[:, 1:].amax(0) + 1, 2).dense(),
        lambda f, c: ME.SparseTensor(f, c).dense((c[:, 0].max() + 1, 4, *SHAPE))[0],
        lambda f, c: ME.SparseTensor(f, c).dense((2, 4, *SHAPE), c[:, 1:].amin(0))[0],
        lambda f, c: voxact.functional.to_dense(
            voxact.SparseTensor(f, c, reduction="sum"), c.amax(0) + 1
        ),
        lambda f, c: scn.SparseToDense(3, 4)(scn.InputLayer(3, 10)([c, f, c[:, 3].max() + 1])),
    ],
)
def test_a_size_that_comes_from_the_data_is_not_frozen(function):
    with pytest.raises(ValueError, match="reads a tensor's values"):
        exported(Of(lambda m, f, c: function(f, c)), rows(200, 2))


def test_a_batch_size_that_the_model_freezes_is_refused():
    def forward(m, b):
        samples = int(b["batch_size"])
        return spconv.SparseConvTensor(b["features"], b["coordinates"], SHAPE, samples).dense()

    with pytest.raises(ValueError, match="something else on a second cloud"):
        exported(Of(forward), stated(60, 2))
