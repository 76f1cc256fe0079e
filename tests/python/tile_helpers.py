"""Small models of each dialect, and scenes that are much wider than their reach."""

import torch
from export_helpers import Of, shaken

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
import voxact.spconv.pytorch as spconv
from voxact import functional, nn

FIELDS = ["1", "value"]
WIDTH, CLASSES = 4, 3


def scene(extent, count, low=0, heap=0):
    """x, y, z and a value. `heap` more points lie in a few voxels, where their order matters."""
    extent = torch.tensor(extent, dtype=torch.float64, device="cpu")
    places = extent * torch.rand(count + heap, 3, dtype=torch.float64, device="cpu")
    places[count:] = places[:3].floor().repeat(heap, 1)[:heap] + places[count:] % 1
    values = torch.randn(len(places), 1, dtype=torch.float64, device="cpu")
    order = torch.randperm(len(places), device="cpu")
    return torch.cat([places + torch.as_tensor(low, device="cpu"), values], 1)[order]


def _example(extent=8):
    places = torch.nn.functional.pad(extent * torch.rand(60, 3, dtype=torch.float64), (1, 0))
    return torch.randn(60, 2, dtype=torch.float64), places


def _unet(self, x):
    skips = []
    for down in self.downs:
        skips.append(x := self.first(x) if not skips else x)
        x = down(x)
    for up in self.ups[::-1]:
        x = up(x, skips.pop())
    return self.head(x)


def native(levels, reduction="mean", size=None):
    """Each level is a kernel size, a stride and a dilation."""
    up = lambda self, x, skip: self.after(  # noqa: E731
        functional.cat([self.conv(x, onto=skip.coordinate_map), skip])
    )
    model = Of(
        _unet,
        first=nn.Conv(2, WIDTH),
        downs=torch.nn.ModuleList(
            nn.ConvNorm(nn.Conv(WIDTH, WIDTH, k, stride=s, dilation=d)) for k, s, d in levels
        ),
        ups=torch.nn.ModuleList(
            Of(
                up,
                conv=nn.ConvTranspose(WIDTH, WIDTH, k, stride=s),
                after=nn.Conv(2 * WIDTH, WIDTH, 2),
            )
            for k, s, _ in levels
        ),
        head=nn.Conv(WIDTH, CLASSES, 1),
    )
    features, places = _example()
    return model, voxact.SparseTensor(features, places.int(), reduction=reduction)


def minkowski(levels, reduction="mean", size=None):
    """Takes points, pools, generates rows and interpolates."""
    layers = [ME.MinkowskiConvolution(2, WIDTH, 2, dimension=3)]
    for k, s, d in levels:
        pool = ME.MinkowskiAvgPooling if k % 2 else ME.MinkowskiMaxPooling
        layers.append(pool(k + 3 * (d - 1), s, dimension=3))
    k, s, _ = levels[-1]
    layers.append(ME.MinkowskiGenerativeConvolutionTranspose(WIDTH, CLASSES, k, s, dimension=3))
    start = (lambda x: x.splat()) if reduction == "sum" else (lambda x: x.sparse())
    model = Of(
        lambda self, x: self.body(start(x)).interpolate(x), body=torch.nn.Sequential(*layers)
    )
    modes = ME.SparseTensorQuantizationMode
    mode = modes.RANDOM_SUBSAMPLE if reduction == "first" else modes.UNWEIGHTED_AVERAGE
    return model, ME.TensorField(*_example(), quantization_mode=mode)


def sparseconvnet(levels, reduction="mean", size=40):
    inner = [scn.SubmanifoldConvolution(3, WIDTH, WIDTH, 3, False)]
    for k, s, _ in levels[::-1]:
        k = max(k, s)
        down = scn.Convolution(3, WIDTH, WIDTH, k, s, False)
        inner = [down, *inner, scn.Deconvolution(3, WIDTH, WIDTH, k, s, False)]
        size = (size - 1) * s + k
    model = scn.Sequential(
        scn.InputLayer(3, size, {"first": 2, "sum": 3, "mean": 4}[reduction]),
        scn.SubmanifoldConvolution(3, 2, WIDTH, 3, False),
        *inner,
        scn.SubmanifoldConvolution(3, WIDTH, CLASSES, 3, False),
        scn.OutputLayer(3),
    )
    features, places = _example()
    return model, [places[:, 1:].long(), features]


def spconv_like(levels, reduction="mean", size=40):
    inner = [spconv.SubMConv3d(WIDTH, WIDTH, 3)]
    for at, (k, s, d) in list(enumerate(levels))[::-1]:
        down = spconv.SparseConv3d(WIDTH, WIDTH, k, s, k // 2, d, indice_key=f"down{at}")
        inner = [down, *inner, spconv.SparseInverseConv3d(WIDTH, WIDTH, k, indice_key=f"down{at}")]
        size *= s
    model = spconv.SparseSequential(
        spconv.SubMConv3d(2, WIDTH, 3), *inner, spconv.SubMConv3d(WIDTH, CLASSES, 3, dilation=2)
    )
    # Every cell, since a dilated and strided window may read only one in eight.
    cells = torch.cartesian_prod(*map(torch.arange, (1, 8, 8, 8))).int()
    features = torch.randn(len(cells), 2, dtype=torch.float64)
    return model, spconv.SparseConvTensor(features, cells, [size] * 3, 1)


def pruning(levels, reduction="mean", size=None):
    """Generates rows, keeps those that score well, and joins them with the input's."""
    k, s, d = levels[0]

    def forward(self, x):
        x = self.first(x)
        y = self.up(self.down(x))
        y = ME.MinkowskiPruning()(y, y.F[:, 0] > y.F[:, 1])
        return self.head(ME.MinkowskiUnion()(x, y))

    model = Of(
        forward,
        first=ME.MinkowskiConvolution(2, WIDTH, 3, dimension=3),
        down=ME.MinkowskiConvolution(WIDTH, WIDTH, k, s, d, dimension=3),
        up=ME.MinkowskiGenerativeConvolutionTranspose(WIDTH, WIDTH, k, s, dimension=3),
        head=ME.MinkowskiConvolution(WIDTH, CLASSES, 3, dimension=3),
    )
    features, places = _example()
    return model, ME.SparseTensor(features, places.int())


DIALECTS = [native, minkowski, sparseconvnet, spconv_like, pruning]


def export(path, dialect, levels=((2, 2, 1),), dtype=torch.float32, **options):
    """Returns it loaded. The same seed gives the same weights, whatever the spatial size."""
    with torch.device("cpu"):
        model, example = dialect(levels, **options)
        stated = (
            {"reduction": options["reduction"]}
            if dialect is spconv_like and options.get("reduction")
            else {}
        )
        classes = ["low", "mid", "high"]
        voxact.export(
            shaken(model), example, path, voxel_size=1, fields=FIELDS, classes=classes, **stated
        )
    return voxact.load(path, dtype=dtype)


def bits(scores):
    """So that NaN equals NaN, and 0 does not equal -0."""
    return scores.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[scores.itemsize])


def counting_tiles(function, *args, **options):
    calls = []
    result = function(*args, progress=lambda *counts: calls.append(counts), **options)
    return result, len(calls) - 1
