"""Conformance cases for the MinkowskiEngine 0.5.4 Python API. Run them with ../run.py.

Each case takes the library under test and a device, and returns named tensors.
expected.npz holds what MinkowskiEngine's CPU backend returned. SEMANTICS.md explains the
rules being checked, and lists the MinkowskiEngine defects that no case depends on.

Rules for a new case:
  * Draw every number from a numpy RandomState; set parameters with `prepare`.
  * Compare rows in coordinate order (`snapshot`), unless row order is the point.
  * Stay away from discontinuities (ReLU at 0, near-ties in a max, a pruning threshold) and
    from gradients that are analytically zero: there, rounding alone fails a correct library.
    The seeds here leave a margin of about 1e-4 or more.
  * Check the recording against the rule it should show: MinkowskiEngine has silent defects.
"""

import importlib
import itertools

import numpy as np
import torch
from numpy.random import RandomState
from torch import nn

CASES = {}


def core(fn):
    """Register a case that users of MinkUNet and ResNet models depend on."""
    CASES[fn.__name__] = ("core", fn)
    return fn


def full(fn):
    """Register a case from the rest of the API."""
    CASES[fn.__name__] = ("full", fn)
    return fn


# ---------------------------------------------------------------------------- inputs


def sites(rng, counts=(90, 60), D=3, lo=-4, hi=4, step=1):
    """Distinct rows (batch, x, ...), counts[b] in sample b, in step * [lo, hi) on each axis."""
    rows = []
    for batch, count in enumerate(counts):
        cells = rng.permutation((hi - lo) ** D)[:count]
        xyz = np.stack(np.unravel_index(cells, (hi - lo,) * D), 1)
        rows.append(np.column_stack([np.full(len(cells), batch), (xyz + lo) * step]))
    return np.concatenate(rows).astype(np.int32)


def repeated_sites(rng, rows=160):
    """Rows of which many share a coordinate, with the samples interleaved."""
    pool = sites(rng, (40, 30))
    return pool[rng.randint(len(pool), size=rows)]


def points(rng, counts=(150, 110), D=3, lo=-3, hi=3):
    """Real-valued rows (batch, x, ...), never on a voxel boundary."""
    batch = np.repeat(np.arange(len(counts)), counts)
    xyz = rng.randint(lo, hi, (len(batch), D)) + rng.uniform(0.02, 0.98, (len(batch), D))
    return np.column_stack([batch, xyz]).astype(np.float32)


def on(device, array):
    return torch.from_numpy(np.ascontiguousarray(array)).to(device)


def normal(rng, shape, device, dtype=torch.float32):
    return on(device, rng.standard_normal(tuple(shape))).to(dtype)


def leaf(rng, shape, device, dtype=torch.float32):
    return normal(rng, shape, device, dtype).requires_grad_()


def sparse(ME, device, rng, coords, channels, dtype=torch.float32, **options):
    """Return a SparseTensor with random features, and the leaf that holds them."""
    feats = leaf(rng, (len(coords), channels), device, dtype)
    return ME.SparseTensor(feats, coordinates=on(device, coords), **options), feats


def field(ME, device, rng, coords, channels, **options):
    feats = leaf(rng, (len(coords), channels), device)
    return ME.TensorField(feats, coordinates=on(device, coords), **options), feats


def prepare(module, rng, device, dtype=torch.float32):
    """Load a random checkpoint, drawn in the order of the sorted state_dict keys."""
    module.to(device=device, dtype=dtype)
    checkpoint = {}
    for key, value in sorted(module.state_dict().items()):
        shape = tuple(value.shape)
        if not value.is_floating_point():
            drawn = np.zeros(shape)
        elif key.endswith(("running_var", "bn.weight")):
            drawn = rng.uniform(0.5, 1.5, shape)
        elif key.endswith("kernel"):
            drawn = rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))
        elif key.endswith("linear.weight"):
            drawn = rng.standard_normal(shape) / np.sqrt(shape[1])
        else:
            drawn = rng.standard_normal(shape) * 0.3
        checkpoint[key] = torch.as_tensor(drawn).to(value.dtype)
    module.load_state_dict(checkpoint)
    return module


# --------------------------------------------------------------------------- outputs


def ints(values):
    return torch.tensor([int(v) for v in values], dtype=torch.int64)


def row_order(coords):
    """The permutation that sorts rows lexicographically."""
    return on(coords.device, np.lexsort(coords.detach().cpu().numpy().T[::-1]))


def sorted_rows(rows):
    return rows[row_order(rows)]


def snapshot(x, name="out"):
    order = row_order(x.C)
    stride = ints(x.tensor_stride)
    return {f"{name}.C": x.C[order], f"{name}.F": x.F[order], f"{name}.stride": stride}


def sketch(tensor, size=2048):
    """Fold a large tensor, with random signs, into `size` sums. Relative error is preserved."""
    if tensor.numel() <= 2 * size:
        return tensor
    flat = tensor.detach().cpu().double().flatten()
    flat = flat * torch.from_numpy(RandomState(0).randint(2, size=len(flat)) * 2.0 - 1.0)
    flat = nn.functional.pad(flat, (0, -len(flat) % size))
    return flat.view(-1, size).sum(0).to(tensor)


def weighted_sum(rng, values):
    """A scalar loss that sends a different random gradient to every element."""
    return (values * normal(rng, values.shape, values.device, values.dtype)).sum()


def layout(module):
    """For each state_dict key: its position, then its shape."""
    entries = enumerate(module.state_dict().items())
    return {f"layout.{key}": ints([i, *value.shape]) for i, (key, value) in entries}


def parameter_grads(module):
    return {f"grad.{key}": sketch(p.grad) for key, p in module.named_parameters()}


def outcome(rng, y, leaves, module=None):
    """Backpropagate from the SparseTensor y; return y, the gradients and the module's layout."""
    out = snapshot(y)
    weighted_sum(rng, out["out.F"]).backward()
    out["out.F"] = sketch(out["out.F"])
    out.update({f"grad.input{i}": sketch(feats.grad) for i, feats in enumerate(leaves)})
    if module is not None:
        out.update({**parameter_grads(module), **layout(module)})
    return out


def through(ME, device, seed, module, channels, dtype=torch.float32, step=1, **cloud):
    """Run `module` forward and backward on a random cloud whose tensor stride is `step`."""
    rng = RandomState(seed)
    coords = sites(rng, step=step, **cloud)
    x, feats = sparse(ME, device, rng, coords, channels, dtype, tensor_stride=step)
    return outcome(rng, prepare(module, rng, device, dtype)(x), [feats], module)


def merged(**groups):
    return {f"{name}.{key}": v for name, group in groups.items() for key, v in group.items()}


def conv(ME, cin, cout, kernel_size, D=3, **options):
    return ME.MinkowskiConvolution(cin, cout, kernel_size=kernel_size, dimension=D, **options)


def deconv(ME, cin, cout, kernel_size, D=3, **options):
    layer = ME.MinkowskiConvolutionTranspose
    return layer(cin, cout, kernel_size=kernel_size, dimension=D, **options)


def generative(ME, cin, cout, kernel_size, D=3, **options):
    layer = ME.MinkowskiGenerativeConvolutionTranspose
    return layer(cin, cout, kernel_size=kernel_size, dimension=D, **options)


def like(ME, x, feats):
    return ME.SparseTensor(
        feats, coordinate_map_key=x.coordinate_map_key, coordinate_manager=x.coordinate_manager
    )


# ---------------------------------------------------------------------- SparseTensor


@core
def tensor_unique_rows_keep_order(ME, device):
    rng = RandomState(1)
    coords = rng.permutation(sites(rng))
    feats = torch.from_numpy(rng.rand(len(coords), 3).astype(np.float32))
    x = ME.SparseTensor(features=feats, coordinates=torch.from_numpy(coords), device=device)
    return {
        "C": x.C,
        "F": x.F,
        "coordinates": x.coordinates,
        "features": x.features,
        "manager.C": x.coordinate_manager.get_coordinates(x.coordinate_map_key),
        "sizes": ints([len(x), x.D, x.dimension, *x.shape, *x.size(), *x.tensor_stride]),
        "types": ints(
            [
                x.C.dtype == torch.int32,
                x.dtype == torch.float32,
                x.device.type == x.C.device.type == device,
                isinstance(x.tensor_stride, list),
                x.requires_grad,
            ]
        ),
    }


@core
def tensor_duplicates_first_wins(ME, device):
    rng = RandomState(2)
    x, feats = sparse(ME, device, rng, repeated_sites(rng), 3)
    weighted_sum(rng, x.F).backward()
    maps = {"unique_index": x.unique_index, "inverse_mapping": x.inverse_mapping}
    return {"C": x.C, "F": x.F, "grad": feats.grad, **maps}


def quantized(ME, device, seed, mode):
    rng = RandomState(seed)
    x, feats = sparse(ME, device, rng, repeated_sites(rng), 4, quantization_mode=mode)
    return outcome(rng, x, [feats])


@core
def tensor_duplicates_average(ME, device):
    return quantized(ME, device, 3, ME.SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE)


@full
def tensor_duplicates_sum(ME, device):
    return quantized(ME, device, 4, ME.SparseTensorQuantizationMode.UNWEIGHTED_SUM)


@core
def tensor_coordinate_dtypes(ME, device):
    """Float coordinates are floored, negative ones too; int64 coordinates are accepted."""
    rng = RandomState(5)
    real, _ = sparse(ME, device, rng, points(rng), 2)
    long, _ = sparse(ME, device, rng, sites(rng).astype(np.int64), 2)
    int32 = ints([real.C.dtype == torch.int32, long.C.dtype == torch.int32])
    return {**snapshot(real, "real"), **snapshot(long, "long"), "int32": int32}


@core
def tensor_shared_key_arithmetic(ME, device):
    rng = RandomState(6)
    a, a_feats = sparse(ME, device, rng, sites(rng), 3)
    b_feats = leaf(rng, a.F.shape, device)
    b = like(ME, a, b_feats.abs() + 0.5)
    row = normal(rng, (1, 3), device)
    y = (a + b) * (a - b) / b + row
    y += a
    y *= like(ME, a, normal(rng, a.F.shape, device))
    y -= b
    same = ints([y.coordinate_map_key == a.coordinate_map_key])
    return {"F": y.F, "C": y.C, "same_key": same, **outcome(rng, y, [a_feats, b_feats])}


@full
def tensor_arithmetic_on_different_sites(ME, device):
    rng = RandomState(7)
    a, a_feats = sparse(ME, device, rng, sites(rng, lo=-3, hi=3), 3)
    shared = {"coordinate_manager": a.coordinate_manager}
    b, b_feats = sparse(ME, device, rng, sites(rng, lo=-3, hi=3), 3, **shared)
    same = ints([a.coordinate_map_key == b.coordinate_map_key])
    return {"same_key": same, **snapshot(a - b, "sub"), **outcome(rng, a + b, [a_feats, b_feats])}


@full
def tensor_global_manager_mode(ME, device):
    rng = RandomState(8)
    modes = ME.SparseTensorOperationMode
    ME.set_sparse_tensor_operation_mode(modes.SHARE_COORDINATE_MANAGER)
    try:
        a, _ = sparse(ME, device, rng, sites(rng), 2)
        b, _ = sparse(ME, device, rng, sites(rng), 2)
        total = a + b
    finally:
        ME.clear_global_coordinate_manager()
        ME.set_sparse_tensor_operation_mode(modes.SEPARATE_COORDINATE_MANAGER)
    c, _ = sparse(ME, device, rng, sites(rng), 2)
    shared = ints([t.coordinate_manager is a.coordinate_manager for t in (b, c)])
    return {"shared": shared, **snapshot(total)}


@core
def tensor_decomposition(ME, device):
    rng = RandomState(9)
    x, _ = sparse(ME, device, rng, rng.permutation(sites(rng, (30, 12, 41))), 2)
    coords, feats = x.decomposed_coordinates_and_features
    out = {"samples": ints([len(coords), len(feats)])}
    for b in range(3):
        views = {
            "pair": (coords[b], feats[b]),
            "lists": (x.decomposed_coordinates[b], x.decomposed_features[b]),
            "at": (x.coordinates_at(b), x.features_at(b)),
            "pair_at": x.coordinates_and_features_at(b),
        }
        for name, (c, f) in views.items():
            order = row_order(c)
            out[f"{name}{b}.C"], out[f"{name}{b}.F"] = c[order], f[order]
        out[f"rows{b}"] = x.decomposition_permutations[b].sort().values
    return out


@full
def tensor_dense(ME, device):
    """Without min_coordinate the grid starts at 0, whatever the smallest coordinate is."""
    rng = RandomState(10)
    x, feats = sparse(ME, device, rng, sites(rng, (20, 14), lo=1, hi=5), 2)
    grid, minimum, stride = x.dense()
    weighted_sum(rng, grid).backward()
    padded = ME.MinkowskiToDenseTensor(torch.Size([3, 2, 6, 5, 7]))(x)
    return {"grid": grid, "min": minimum, "stride": stride, "grad": feats.grad, "padded": padded}


@full
def tensor_dense_strided_negative(ME, device):
    rng = RandomState(11)
    coords = sites(rng, (15, 20), D=2, lo=-3, hi=3, step=2)
    x, _ = sparse(ME, device, rng, coords, 3, tensor_stride=2)
    corner = torch.IntTensor([-8, -6])
    grid, minimum, stride = x.dense(min_coordinate=corner)
    spread = x.dense(min_coordinate=corner, contract_stride=False)[0]
    shaped = x.dense(shape=torch.Size([2, 3, 8, 8]), min_coordinate=corner)[0]
    return {"grid": grid, "min": minimum, "stride": stride, "spread": spread, "shaped": shaped}


@full
def tensor_to_torch_sparse(ME, device):
    rng = RandomState(12)
    coords = sites(rng, (15, 20), D=2, lo=-3, hi=3, step=2)
    x, _ = sparse(ME, device, rng, coords, 3, tensor_stride=2)
    coo, minimum, stride = x.sparse()
    return {"grid": coo.to_dense(), "min": minimum, "stride": stride}


@full
def tensor_from_dense(ME, device):
    rng = RandomState(13)
    occupied = on(device, rng.rand(2, 1, 4, 5, 3) < 0.3)
    values = leaf(rng, (2, 3, 4, 5, 3), device)
    grid = values * occupied
    channels_last = ME.to_sparse(grid.permute(0, 2, 3, 4, 1), format="BXXXC")
    everything = ME.to_sparse_all(grid)
    return {
        "all.C": everything.C,
        "all.F": everything.F,
        "dense_coordinates": ME.dense_coordinates(grid.shape),
        **snapshot(channels_last, "channels_last"),
        **outcome(rng, ME.to_sparse(grid), [values]),
    }


@core
def tensor_slice_restores_input_rows(ME, device):
    rng = RandomState(14)
    x, feats = sparse(ME, device, rng, repeated_sites(rng), 3)
    layer = prepare(conv(ME, 3, 4, 3), rng, device)
    y = layer(x).slice(x)
    weighted_sum(rng, y.F).backward()
    is_field = ints([isinstance(y, ME.TensorField)])
    return {"F": y.F, "C": y.C.float(), "is_field": is_field, "grad": feats.grad}


@core
def tensor_cat(ME, device):
    rng = RandomState(15)
    a, a_feats = sparse(ME, device, rng, sites(rng), 3)
    b_feats = leaf(rng, (len(a), 2), device)
    b = like(ME, a, b_feats)
    return {"from_list": ME.cat([b, a]).F, **outcome(rng, ME.cat(a, b, a), [a_feats, b_feats])}


@full
def tensor_sum_mean_var_and_stacks(ME, device):
    rng = RandomState(16)
    x, _ = sparse(ME, device, rng, sites(rng), 3)
    others = [like(ME, x, normal(rng, x.F.shape, device)) for _ in range(2)]
    out = {name: getattr(ME, name)(x, *others).F for name in ("sum", "mean", "var")}
    for name in ("Cat", "Sum", "Mean", "Var"):
        stack = getattr(ME, f"MinkowskiStack{name}")(conv(ME, 3, 2, 3), conv(ME, 3, 2, 1))
        out[f"stack{name}"] = ME.MinkowskiToFeature()(prepare(stack, rng, device)(x))
    return out


# ----------------------------------------------------------------------- TensorField


@core
def field_voxelize_convolve_slice(ME, device):
    rng = RandomState(20)
    f, feats = field(
        ME,
        device,
        rng,
        points(rng),
        3,
        quantization_mode=ME.SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE,
        minkowski_algorithm=ME.MinkowskiAlgorithm.SPEED_OPTIMIZED,
    )
    x = f.sparse()
    layer = prepare(conv(ME, 3, 4, 3), rng, device)
    y = layer(x).slice(f)
    weighted_sum(rng, y.F).backward()
    return {"F": y.F, "C": y.C, "grad": feats.grad, **snapshot(x), **parameter_grads(layer)}


@full
def field_quantization_modes(ME, device):
    """Features are positive, which keeps clear of defect 5."""
    out = {}
    for name in ("RANDOM_SUBSAMPLE", "UNWEIGHTED_SUM", "MAX_POOL"):
        rng = RandomState(21)
        mode = getattr(ME.SparseTensorQuantizationMode, name)
        coords = on(device, points(rng))
        feats = leaf(rng, (len(coords), 2), device)
        f = ME.TensorField(feats.exp(), coords, quantization_mode=mode)
        out[name] = outcome(rng, f.sparse(), [feats])
    return merged(**out)


@full
def field_sparse_at_stride(ME, device):
    rng = RandomState(22)
    f, feats = field(ME, device, rng, points(rng, lo=-6, hi=6), 3)
    x = f.sparse(tensor_stride=4)
    voxel = x.C[f.inverse_mapping(x.coordinate_map_key).long()]
    return {"voxel_of_point": voxel, "slice": x.slice(f).F, **outcome(rng, x, [feats])}


@full
def field_slice_from_coarser_levels(ME, device):
    """The field is first voxelised at strides 2 and 4, which keeps clear of defect 4."""
    rng = RandomState(23)
    f, feats = field(ME, device, rng, points(rng, lo=-5, hi=5), 3)
    for stride in (2, 4):
        f.sparse(tensor_stride=stride)
    layers = nn.ModuleList([conv(ME, 3, 4, 2, stride=2), conv(ME, 4, 2, 3, stride=2)])
    prepare(layers, rng, device)
    half = layers[0](f.sparse())
    y = ME.cat(half.slice(f), layers[1](half).cat_slice(f))
    weighted_sum(rng, y.F).backward()
    return {"F": y.F, "C": y.C, "grad": feats.grad, **parameter_grads(layers)}


@full
def field_pointwise_network(ME, device):
    rng = RandomState(24)
    f, feats = field(ME, device, rng, points(rng), 3)
    net = nn.Sequential(
        ME.MinkowskiLinear(3, 6, bias=False),
        ME.MinkowskiBatchNorm(6),
        ME.MinkowskiTanh(),
        ME.MinkowskiToSparseTensor(),
    )
    return outcome(rng, prepare(net, rng, device)(f), [feats], net)


@full
def field_splat_and_interpolate(ME, device):
    rng = RandomState(25)
    f, feats = field(ME, device, rng, points(rng, (40, 30)), 3)
    x = f.splat()
    return {"back": x.interpolate(f).F, **outcome(rng, x, [feats])}


# ----------------------------------------------------------------------------- utils


@core
def utils_quantize_numpy(ME, device):
    rng = RandomState(30)
    xyz = points(rng, (300,))[:, 1:].astype(np.float64) * 0.05
    colors = rng.rand(300, 3).astype(np.float32)
    coords, feats = ME.utils.sparse_quantize(xyz, features=colors, quantization_size=0.05)
    alone = ME.utils.sparse_quantize(xyz, quantization_size=[0.05, 0.1, 0.2])
    kinds = ints([isinstance(v, torch.Tensor) for v in (coords, feats, alone)])
    return {"C": coords, "F": torch.as_tensor(feats), "anisotropic": alone, "is_tensor": kinds}


@core
def utils_quantize_maps(ME, device):
    rng = RandomState(31)
    xyz = torch.from_numpy(points(rng, (300,))[:, 1:].copy())
    quantize = ME.utils.sparse_quantize
    coords, index, inverse = quantize(xyz, return_index=True, return_inverse=True)
    maps = quantize(
        xyz, quantization_size=2, return_index=True, return_inverse=True, return_maps_only=True
    )
    return {
        "C": coords,
        "index": index,
        "inverse": inverse,
        "maps_only.index": maps[0],
        "maps_only.inverse": maps[1],
        "index_only": quantize(xyz.numpy(), quantization_size=2, return_maps_only=True),
    }


@core
def utils_quantize_labels(ME, device):
    """Every voxel appears once before any repeats, which keeps clear of defect 1."""
    rng = RandomState(32)
    voxels = sites(rng, (80,))[:, 1:]
    which = np.concatenate([np.arange(80), rng.randint(80, size=90)])
    xyz = (voxels[which] + rng.uniform(0.1, 0.9, (170, 3))).astype(np.float32)
    colors = rng.rand(170, 2).astype(np.float32)
    labels = np.where(rng.rand(170) < 0.2, 7, which % 5).astype(np.int32)
    out = {}
    for name, wrap in (("numpy", np.asarray), ("torch", torch.from_numpy)):
        results = ME.utils.sparse_quantize(
            wrap(xyz),
            features=wrap(colors),
            labels=wrap(labels),
            ignore_label=255,
            return_index=True,
            return_inverse=True,
        )
        for key, value in zip(("C", "F", "labels", "index", "inverse"), results, strict=False):
            out[f"{name}.{key}"] = torch.as_tensor(value)
        out[f"{name}.is_tensor"] = ints([isinstance(v, torch.Tensor) for v in results[:3]])
    return out


@core
def utils_batched_coordinates(ME, device):
    rng = RandomState(33)
    clouds = [
        rng.uniform(-5, 5, (7, 3)),
        torch.from_numpy(rng.uniform(-5, 5, (4, 3)).astype(np.float32)),
        torch.from_numpy(rng.randint(-5, 5, (6, 3))),
    ]
    floored = ME.utils.batched_coordinates(clouds, device=device)
    real = ME.utils.batched_coordinates(clouds, dtype=torch.float32)
    return {"floored": floored, "real": real, "int32": ints([floored.dtype == torch.int32])}


@core
def utils_collate(ME, device):
    rng = RandomState(34)
    samples = [
        (rng.uniform(-5, 5, (n, 3)), rng.rand(n, 2).astype(np.float32), rng.randint(9, size=n))
        for n in (9, 5, 12)
    ]
    coords, feats, labels = (list(column) for column in zip(*samples, strict=False))
    results = {
        "labelled": ME.utils.sparse_collate(coords, feats, labels),
        "real": ME.utils.sparse_collate(coords, feats, dtype=torch.float32),
        "batch": ME.utils.batch_sparse_collate(samples),
        "limited": ME.utils.SparseCollation(limit_numpoints=26)(samples),
    }
    return {f"{name}.{i}": v for name, values in results.items() for i, v in enumerate(values)}


@core
def initial_parameter_scales(ME, device):
    """Initialisation is random, so only its scale is compared, as a rounded log2."""

    def log2(ratio):
        return round(float(torch.log2(ratio.detach())))

    out = {}
    for name, layer in (("conv", conv), ("transposed", deconv)):
        module = layer(ME, 16, 256, 2, D=2, stride=2, bias=True)
        out[name] = ints([log2(p.abs().max()) for p in (module.kernel, module.bias)])
    for name, kernel_size in (("cube", 2), ("pointwise", 1)):
        for mode in ("fan_in", "fan_out"):
            kernel = conv(ME, 32, 512, kernel_size, D=2).kernel
            ME.utils.kaiming_normal_(kernel, mode=mode, nonlinearity="relu")
            out[f"kaiming.{name}.{mode}"] = ints([log2(kernel.var())])
    return out


# ----------------------------------------------------------------------- convolution


@core
def conv_offset_order(ME, device):
    """A lone input with kernel[k] = k + 1: each output names the offset that reached it."""
    out = {}
    coords = sites(RandomState(40), (7**3,), lo=-3, hi=4)
    impulse = on(device, ~coords.any(1, keepdims=True)).float()
    for name, size in (("k3", 3), ("k2", 2), ("k4", 4), ("k325", (3, 2, 5))):
        layer = conv(ME, 1, 1, size).to(device)
        numbers = torch.arange(1.0, len(layer.kernel) + 1).view(-1, 1, 1)
        layer.load_state_dict({"kernel": numbers})
        y = layer(ME.SparseTensor(impulse, on(device, coords)))
        out[name] = snapshot(y)["out.F"].detach().round().long().view(7, 7, 7)
    return out


@core
def conv_k3(ME, device):
    return through(ME, device, 41, conv(ME, 3, 5, 3), 3)


@core
def conv_k5_bias(ME, device):
    return through(ME, device, 42, conv(ME, 3, 4, 5, bias=True), 3)


@core
def conv_stride1_keeps_rows(ME, device):
    rng = RandomState(43)
    x, _ = sparse(ME, device, rng, rng.permutation(sites(rng)), 3)
    net = nn.Sequential(conv(ME, 3, 4, 3), conv(ME, 4, 4, 1), conv(ME, 4, 2, 2))
    y = prepare(net, rng, device)(x)
    return {"C": y.C, "F": y.F, "same_key": ints([y.coordinate_map_key == x.coordinate_map_key])}


@core
def conv_k1(ME, device):
    """The kernel has two axes at stride 1, and three at any other stride."""
    return merged(
        stride1=through(ME, device, 44, conv(ME, 6, 4, 1, bias=True), 6),
        stride2=through(ME, device, 45, conv(ME, 6, 4, 1, stride=2), 6),
    )


@core
def conv_k2_stride2(ME, device):
    return through(ME, device, 46, conv(ME, 4, 6, 2, stride=2), 4, lo=-5, hi=4)


@core
def conv_k3_stride2(ME, device):
    return through(ME, device, 47, conv(ME, 4, 6, 3, stride=2, bias=True), 4, lo=-5, hi=4)


@core
def conv_k3_stride3(ME, device):
    return through(ME, device, 48, conv(ME, 3, 4, 3, stride=3), 3, lo=-5, hi=6)


@core
def conv_on_strided_input(ME, device):
    net = nn.Sequential(conv(ME, 3, 4, 3), conv(ME, 4, 4, 2, stride=2), conv(ME, 4, 3, 3))
    return through(ME, device, 49, net, 3, step=4)


@core
def conv_dilation(ME, device):
    return merged(
        odd=through(ME, device, 50, conv(ME, 3, 4, 3, dilation=2), 3),
        even_strided=through(ME, device, 51, conv(ME, 3, 4, 2, stride=2, dilation=3), 3, step=2),
    )


@core
def conv_wide_channels(ME, device):
    cloud = {"counts": (700, 500), "lo": -7, "hi": 7}
    return merged(
        aligned=through(ME, device, 52, conv(ME, 64, 96, 3), 64, **cloud),
        ragged=through(ME, device, 53, conv(ME, 37, 21, 3), 37, **cloud),
    )


@core
def conv_far_from_origin(ME, device):
    """Clusters a power of two apart collide if a hash key drops high coordinate bits."""
    rng = RandomState(54)
    shifts = [(0, 0, 0), (1 << 16, 0, 0), (0, -(1 << 20), 0), (0, 0, 1 << 21), (-(1 << 22),) * 3]
    cluster = sites(rng, (20, 12), lo=-2, hi=2)
    coords = np.concatenate([cluster + np.int32([0, *shift]) for shift in shifts])
    x, feats = sparse(ME, device, rng, coords, 2)
    net = nn.Sequential(conv(ME, 2, 3, 3), conv(ME, 3, 3, 2, stride=2))
    return outcome(rng, prepare(net, rng, device)(x), [feats], net)


@core
def conv_single_voxel_and_strided_features(ME, device):
    rng = RandomState(55)
    net = prepare(nn.Sequential(conv(ME, 3, 4, 3), conv(ME, 4, 2, 2, stride=2)), rng, device)
    lone, _ = sparse(ME, device, rng, np.int32([[0, -1, 0, 5]]), 3)
    coords = sites(rng)
    feats = leaf(rng, (6, len(coords)), device)
    x = ME.SparseTensor(feats.t()[:, ::2], on(device, coords))
    return {**snapshot(net(lone), "lone"), **outcome(rng, net(x), [feats], net)}


@full
def conv_even_kernels_stride1(ME, device):
    return merged(
        k2=through(ME, device, 56, conv(ME, 3, 4, 2), 3),
        k4=through(ME, device, 57, conv(ME, 2, 3, 4), 2),
    )


@full
def conv_anisotropic(ME, device):
    layer = conv(ME, 3, 4, (3, 2, 5), stride=(2, 1, 3), dilation=(1, 2, 1))
    return through(ME, device, 58, layer, 3)


@full
def conv_1d(ME, device):
    net = nn.Sequential(conv(ME, 3, 4, 5, D=1), conv(ME, 4, 2, 4, D=1, stride=2))
    return through(ME, device, 59, net, 3, D=1, lo=-40, hi=40, counts=(50, 30))


@full
def conv_2d(ME, device):
    net = nn.Sequential(conv(ME, 3, 4, 3, D=2), conv(ME, 4, 2, (2, 3), D=2, stride=2, bias=True))
    return through(ME, device, 60, net, 3, D=2, lo=-8, hi=8)


@full
def conv_4d(ME, device):
    space_only = conv(ME, 3, 2, (2, 2, 2, 1), D=4, stride=(2, 2, 2, 1))
    net = nn.Sequential(conv(ME, 2, 3, 3, D=4), space_only)
    return through(ME, device, 61, net, 2, D=4, lo=-2, hi=3, counts=(150, 100))


@full
def conv_float64(ME, device):
    net = nn.Sequential(
        conv(ME, 3, 4, 3, bias=True), conv(ME, 4, 4, 2, stride=2), deconv(ME, 4, 2, 2, stride=2)
    )
    return through(ME, device, 62, net, 3, torch.float64)


@full
def conv_hyper_cross(ME, device):
    def cross(**shape):
        region = ME.KernelGenerator(region_type=ME.RegionType.HYPER_CROSS, dimension=3, **shape)
        return ME.MinkowskiConvolution(3, 4, kernel_generator=region, dimension=3)

    return merged(
        k3=through(ME, device, 63, cross(kernel_size=3), 3),
        k537=through(ME, device, 64, cross(kernel_size=(5, 3, 7), stride=2), 3),
    )


@full
def conv_onto_given_coordinates(ME, device):
    rng = RandomState(65)
    x, feats = sparse(ME, device, rng, sites(rng), 3)
    wanted = sites(rng, (40, 40), lo=-6, hi=6)
    target, _ = sparse(ME, device, rng, wanted, 1, coordinate_manager=x.coordinate_manager)
    layer = prepare(conv(ME, 3, 4, 3, bias=True), rng, device)
    by_rows, by_key = layer(x, on(device, wanted)), layer(x, target.coordinate_map_key)
    given = {"rows.C": by_rows.C, "rows.F": by_rows.F, "key.C": by_key.C, "key.F": by_key.F}
    return {**given, **outcome(rng, layer(x, target), [feats], layer)}


@full
def conv_expand_coordinates(ME, device):
    def expanded(seed, size, stride):
        layer = conv(ME, 2, 3, size, stride=stride, expand_coordinates=True)
        return through(ME, device, seed, layer, 2, counts=(10, 6))

    return merged(k3=expanded(66, 3, 1), k3_stride2=expanded(67, 3, 2))


@full
def conv_channelwise(ME, device):
    layer = ME.MinkowskiChannelwiseConvolution
    return merged(
        k3=through(ME, device, 68, layer(4, kernel_size=3, bias=True, dimension=3), 4),
        k2_stride2=through(ME, device, 69, layer(4, kernel_size=2, stride=2, dimension=3), 4),
    )


# ------------------------------------------------------------ transposed convolution


@core
def transpose_k2_returns_to_input_rows(ME, device):
    rng = RandomState(70)
    x, feats = sparse(ME, device, rng, sites(rng), 3)
    net = nn.Sequential(conv(ME, 3, 4, 2, stride=2), deconv(ME, 4, 5, 2, stride=2, bias=True))
    y = prepare(net, rng, device)(x)
    same = ints([y.coordinate_map_key == x.coordinate_map_key])
    return {"C": y.C, "F": y.F, "same_key": same, **outcome(rng, y, [feats], net)}


@core
def transpose_k3_stride2(ME, device):
    net = nn.Sequential(conv(ME, 3, 4, 3, stride=2), deconv(ME, 4, 3, 3, stride=2))
    return through(ME, device, 71, net, 3, step=2)


@full
def transpose_differs_from_the_way_down(ME, device):
    """Two halvings are undone by one stride-4 layer whose map has no cached mirror."""
    net = nn.Sequential(
        conv(ME, 2, 3, 2, stride=2), conv(ME, 3, 3, 2, stride=2), deconv(ME, 3, 2, 4, stride=4)
    )
    return through(ME, device, 72, net, 2, lo=-6, hi=6)


@full
def transpose_stride1(ME, device):
    return merged(
        k3=through(ME, device, 73, deconv(ME, 3, 4, 3), 3),
        k2_dilated=through(ME, device, 74, deconv(ME, 3, 4, 2, dilation=2), 3),
    )


@full
def transpose_without_a_finer_level(ME, device):
    """With no coordinates at the output stride, the layer generates them."""
    return through(ME, device, 75, deconv(ME, 3, 2, 2, stride=2), 3, step=4, counts=(14, 9))


@full
def transpose_onto_given_tensor(ME, device):
    rng = RandomState(76)
    coords = sites(rng, (20, 15), lo=-2, hi=2, step=2)
    x, feats = sparse(ME, device, rng, coords, 3, tensor_stride=2)
    shared = {"coordinate_manager": x.coordinate_manager}
    sparse(ME, device, rng, sites(rng), 1, **shared)  # what the layer would choose by itself
    target, _ = sparse(ME, device, rng, sites(rng), 1, **shared)
    layer = prepare(deconv(ME, 3, 4, 3, stride=2), rng, device)
    return {**snapshot(layer(x), "default"), **outcome(rng, layer(x, target), [feats], layer)}


@full
def transpose_after_pruning_restores_all_sites(ME, device):
    rng = RandomState(77)
    x, feats = sparse(ME, device, rng, sites(rng), 3)
    net = nn.ModuleList([conv(ME, 3, 4, 2, stride=2), deconv(ME, 4, 2, 2, stride=2)])
    coarse = prepare(net, rng, device)[0](x)
    kept = ME.MinkowskiPruning()(coarse, coarse.C[:, 1] >= 0)
    return outcome(rng, net[1](kept), [feats], net)


@full
def generative_k2_ignores_existing_level(ME, device):
    net = nn.Sequential(conv(ME, 3, 4, 2, stride=2), generative(ME, 4, 2, 2, stride=2, bias=True))
    return through(ME, device, 78, net, 3, counts=(20, 12))


@full
def generative_k3(ME, device):
    doubling = generative(ME, 3, 2, 3, stride=2)
    expanding = deconv(ME, 3, 2, 3, expand_coordinates=True)
    return merged(
        stride2=through(ME, device, 79, doubling, 3, step=2, counts=(8, 5)),
        stride1=through(ME, device, 80, expanding, 3, counts=(8, 5)),
    )


# --------------------------------------------------------------------------- pooling


def pooled(ME, device, seed, kind, kernel_size, stride, dilation=1, **cloud):
    layer = getattr(ME, f"Minkowski{kind}Pooling")
    module = layer(kernel_size=kernel_size, stride=stride, dilation=dilation, dimension=3)
    return through(ME, device, seed, module, 3, **cloud)


@core
def pool_k2_stride2(ME, device):
    return merged(**{k: pooled(ME, device, 90, k, 2, 2) for k in ("Avg", "Sum", "Max")})


@core
def pool_k3_stride2(ME, device):
    return merged(**{k: pooled(ME, device, 91, k, 3, 2) for k in ("Avg", "Sum", "Max")})


@full
def pool_k3_stride3_uses_whole_cells(ME, device):
    """When kernel size equals stride the window is the cell, though the size is odd."""
    return merged(**{k: pooled(ME, device, 92, k, 3, 3) for k in ("Avg", "Max")})


@full
def pool_stride1_dilated(ME, device):
    return merged(**{k: pooled(ME, device, 93, k, 3, 1, 2, step=2) for k in ("Avg", "Max")})


@full
def pool_float64(ME, device):
    options = {"dtype": torch.float64}
    return merged(**{k: pooled(ME, device, 94, k, 3, 2, **options) for k in ("Avg", "Max")})


@full
def pool_transpose(ME, device):
    def down_and_up(seed, size):
        shape = {"kernel_size": size, "stride": 2, "dimension": 3}
        net = nn.Sequential(ME.MinkowskiAvgPooling(**shape), ME.MinkowskiPoolingTranspose(**shape))
        return through(ME, device, seed, net, 3)

    return merged(k2=down_and_up(95, 2), k3=down_and_up(96, 3))


@core
def global_pooling(ME, device):
    """Row b belongs to sample b: classifiers rely on it. This seed keeps clear of defect 2."""
    out = {}
    for kind in ("", "Avg", "Sum", "Max"):
        rng = RandomState(9701)
        x, feats = sparse(ME, device, rng, sites(rng, (30, 5, 44, 17)), 3)
        y = getattr(ME, f"MinkowskiGlobal{kind}Pooling")()(x)
        out[kind or "default"] = {"C": y.C, "F": y.F, **outcome(rng, y, [feats])}
    return merged(**out)


@core
def global_pooling_one_sample(ME, device):
    rng = RandomState(98)
    x, feats = sparse(ME, device, rng, sites(rng, (70,)), 4)
    largest = snapshot(ME.MinkowskiGlobalMaxPooling()(x), "max")
    return {**largest, **outcome(rng, ME.MinkowskiGlobalAvgPooling()(x), [feats])}


@full
def broadcast(ME, device):
    out = {}
    for kind in ("", "Addition", "Multiplication", "Concatenation"):
        rng = RandomState(99)
        x, feats = sparse(ME, device, rng, sites(rng, (30, 21, 40)), 3)
        summary = ME.MinkowskiGlobalAvgPooling()(x)
        per_sample = leaf(rng, (3, 3), device)
        summary = like(ME, summary, per_sample[summary.C[:, 0].long()])
        y = getattr(ME, f"MinkowskiBroadcast{kind}")()(x, summary)
        out[kind or "plain"] = outcome(rng, y, [per_sample, feats] if kind else [per_sample])
    return merged(**out)


# ------------------------------------------------------- normalisation and pointwise


@core
def batch_norm_train_then_eval(ME, device):
    rng = RandomState(100)
    x, feats = sparse(ME, device, rng, sites(rng), 5)
    norm = prepare(ME.MinkowskiBatchNorm(5, momentum=0.05), rng, device)
    out = outcome(rng, norm(x), [feats], norm)
    out["eval"] = norm.eval()(x).F
    return {**out, **norm.state_dict()}


@core
def instance_norm(ME, device):
    """One channel is tiny, so that the value of epsilon shows."""
    rng = RandomState(101)
    x, feats = sparse(ME, device, rng, sites(rng, (40, 25, 33)), 4)
    scale = torch.tensor([1.0, 3.0, 1e-4, 0.2], device=device)
    norm = prepare(ME.MinkowskiInstanceNorm(4), rng, device)
    return outcome(rng, norm(like(ME, x, x.F * scale)), [feats], norm)


@core
def linear_relu_dropout(ME, device):
    net = nn.Sequential(
        ME.MinkowskiLinear(3, 6),
        ME.MinkowskiReLU(inplace=True),
        ME.MinkowskiDropout(0.5),
        ME.MinkowskiLinear(6, 2, bias=False),
        ME.MinkowskiGELU(),
    )
    return through(ME, device, 102, net.eval(), 3)


@full
def nonlinearities(ME, device):
    rng = RandomState(103)
    x, _ = sparse(ME, device, rng, sites(rng, (12, 8)), 4)
    x = like(ME, x, x.F * 4)
    plain = """CELU ELU Hardshrink Hardsigmoid Hardswish Hardtanh LogSigmoid ReLU6 RReLU SELU SiLU
        Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink AlphaDropout"""
    arguments = dict.fromkeys(plain.split(), ())
    arguments.update(LeakyReLU=(0.2,), PReLU=(4,), Threshold=(0.5, -1.0), Sinusoidal=(4, 3))
    arguments.update(Softmax=(1,), Softmin=(1,), LogSoftmax=(1,))
    out = {}
    for name, args in arguments.items():
        module = prepare(getattr(ME, f"Minkowski{name}")(*args), rng, device).eval()
        out[name] = {"F": module(x).F, **layout(module)}
    return merged(**out)


@full
def functional(ME, device):
    rng = RandomState(104)
    x, _ = sparse(ME, device, rng, sites(rng, (12, 8)), 4)
    MF = ME.MinkowskiFunctional
    out = {name: getattr(MF, name)(x).F for name in ("relu", "elu", "gelu", "sigmoid", "tanh")}
    out["leaky_relu"] = MF.leaky_relu(x, 0.3).F
    out["softmax"] = MF.softmax(x, dim=1).F
    out["normalize"] = MF.normalize(x, p=2, dim=1).F
    out["cross_entropy"] = MF.cross_entropy(x, on(device, rng.randint(4, size=20)).long())
    return out


# --------------------------------------------------- pruning, union and interpolation


@full
def pruning(ME, device):
    rng = RandomState(110)
    x, feats = sparse(ME, device, rng, sites(rng), 3)
    kept = ME.MinkowskiPruning()(x, on(device, rng.rand(len(x)) < 0.6))
    nothing = ME.MinkowskiPruning()(x, torch.zeros(len(x), dtype=torch.bool, device=device))
    net = nn.Sequential(conv(ME, 3, 4, 3), conv(ME, 4, 2, 2, stride=2))
    return {
        "empty": ints([*nothing.F.shape, *nothing.C.shape]),
        **snapshot(kept, "kept"),
        **outcome(rng, prepare(net, rng, device)(kept), [feats], net),
    }


@full
def union(ME, device):
    rng = RandomState(111)
    cloud = {"counts": (40, 30), "lo": -2, "hi": 3, "step": 2}
    a, a_feats = sparse(ME, device, rng, sites(rng, **cloud), 3, tensor_stride=2)
    shared = {"tensor_stride": 2, "coordinate_manager": a.coordinate_manager}
    b, b_feats = sparse(ME, device, rng, sites(rng, **cloud), 3, **shared)
    c, c_feats = sparse(ME, device, rng, sites(rng, **cloud), 3, **shared)
    return outcome(rng, ME.MinkowskiUnion()(a, b, c), [a_feats, b_feats, c_feats])


@full
def interpolation(ME, device):
    rng = RandomState(112)
    coords = sites(rng, (40, 30), lo=-2, hi=2, step=2)
    x, feats = sparse(ME, device, rng, coords, 3, tensor_stride=2)
    queries = on(device, points(rng, (30, 30), lo=-7, hi=5))
    layer = ME.MinkowskiInterpolation(return_kernel_map=True, return_weights=True)
    values, (voxel, query), weights = layer(x, queries)
    weighted_sum(rng, values).backward()
    pairs = torch.stack([query, voxel], 1)
    order = row_order(pairs)
    return {"F": values, "grad": feats.grad, "pairs": pairs[order], "weights": weights[order]}


@full
def features_at_coordinates(ME, device):
    rng = RandomState(113)
    coords = sites(rng, (40, 30), D=2)
    x, feats = sparse(ME, device, rng, coords, 3, torch.float64)
    queries = np.concatenate([points(rng, (25, 25), D=2, lo=-6, hi=6), coords[::7]])
    values = x.features_at_coordinates(on(device, queries).double())
    weighted_sum(rng, values).backward()
    return {"F": values, "grad": feats.grad}


# ------------------------------------------------------------ manager and matrix API


def map_rows(manager, in_key, out_key, kernel_map):
    """A kernel map as sorted rows of (offset index, input coordinate, output coordinate)."""
    source, target = manager.get_coordinates(in_key), manager.get_coordinates(out_key)
    rows = []
    for k, pairs in kernel_map.items():
        ends = torch.cat([source[pairs[0].long()], target[pairs[1].long()]], 1)
        rows.append(nn.functional.pad(ends, (1, 0), value=k))
    return sorted_rows(torch.cat(rows))


@full
def manager_kernel_map(ME, device):
    rng = RandomState(120)
    x, _ = sparse(ME, device, rng, sites(rng, (25, 15)), 1)
    manager, fine = x.coordinate_manager, x.coordinate_map_key
    coarse = manager.stride(fine, 2)
    requests = {
        "k3": (fine, fine, {"kernel_size": 3}),
        "down": (fine, coarse, {"kernel_size": 2, "stride": 2}),
        "up": (coarse, fine, {"kernel_size": 3, "stride": 2, "is_transpose": True}),
        "pool": (fine, coarse, {"kernel_size": 2, "stride": 2, "is_pool": True}),
    }
    out = {}
    for name, (source, target, options) in requests.items():
        kernel_map = manager.kernel_map(source, target, **options)
        out[name] = map_rows(manager, source, target, kernel_map)
        out[f"{name}.offsets"] = ints(sorted(kernel_map))
    return out


@full
def manager_insert_stride_origin(ME, device):
    rng = RandomState(121)
    x, _ = sparse(ME, device, rng, sites(rng), 1)
    manager = x.coordinate_manager
    key, (index, inverse) = manager.insert_and_map(on(device, repeated_sites(rng)), 1, "extra")
    coarse = manager.stride(key, [2, 4, 1])
    fine_rows, coarse_rows = manager.stride_map(key, coarse)
    fine_C, coarse_C = manager.get_coordinates(key), manager.get_coordinates(coarse)
    return {
        "index": index,
        "inverse": inverse,
        "C": fine_C,
        "coarse.stride": ints(coarse.get_tensor_stride()),
        "sizes": ints([manager.size(key), manager.size(coarse), key.get_coordinate_size()]),
        "parents": sorted_rows(torch.cat([fine_C[fine_rows], coarse_C[coarse_rows]], 1)),
        "origin": sorted_rows(manager.get_coordinates(manager.origin())),
        "samples": ints([manager.number_of_unique_batch_indices()]),
    }


@full
def spmm(ME, device):
    rng = RandomState(122)
    rows, cols = (on(device, rng.randint(n, size=60).astype(np.int32)) for n in (12, 20))
    values, size = normal(rng, (60,), device), torch.Size([14, 20])
    a, b = leaf(rng, (20, 5), device), leaf(rng, (20, 5), device)
    product = ME.MinkowskiSPMMFunction.apply(rows, cols, values, size, a)
    average = ME.MinkowskiSPMMAverageFunction.apply(rows, cols, size, b)
    (weighted_sum(rng, product) + weighted_sum(rng, average)).backward()
    plain = ME.spmm(rows, cols, values, size, a.detach())
    return {"plain": plain, "product": product, "average": average, "da": a.grad, "db": b.grad}


# -------------------------------------------------------------------- whole networks


def normed(ME, layer, channels):
    return nn.Sequential(layer, ME.MinkowskiBatchNorm(channels), ME.MinkowskiReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, ME, cin, cout):
        super().__init__()
        self.first = normed(ME, conv(ME, cin, cout, 3), cout)
        self.second = nn.Sequential(conv(ME, cout, cout, 3), ME.MinkowskiBatchNorm(cout))
        self.shortcut = conv(ME, cin, cout, 1) if cin != cout else nn.Identity()
        self.relu = ME.MinkowskiReLU(inplace=True)

    def forward(self, x):
        y = self.second(self.first(x))
        y += self.shortcut(x)
        return self.relu(y)


class UNet(nn.Module):
    def __init__(self, ME, cin, classes, widths):
        super().__init__()
        self.cat = ME.cat
        self.stem = normed(ME, conv(ME, cin, widths[0], 5), widths[0])
        self.down, self.up, self.fuse = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for fine, coarse in itertools.pairwise(widths):
            halve = normed(ME, conv(ME, fine, fine, 2, stride=2), fine)
            self.down.append(nn.Sequential(halve, Residual(ME, fine, coarse)))
            self.up.insert(0, normed(ME, deconv(ME, coarse, fine, 2, stride=2), fine))
            self.fuse.insert(0, Residual(ME, 2 * fine, fine))
        self.head = conv(ME, widths[0], classes, 1, bias=True)

    def forward(self, x):
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, fuse in zip(self.up, self.fuse, strict=False):
            x = fuse(self.cat(up(x), skips.pop()))
        return self.head(x)


@core
def net_unet_forward_backward(ME, device):
    net = UNet(ME, 3, 5, (6, 8, 12))
    return through(ME, device, 130, net, 3, counts=(160, 120), lo=-5, hi=5)


@core
def net_unet_inference_on_points(ME, device):
    rng = RandomState(131)
    net = prepare(UNet(ME, 3, 7, (16, 32, 32, 64)), rng, device).eval()
    f, _ = field(ME, device, rng, points(rng, (1500, 900), lo=-8, hi=8), 3)
    with torch.no_grad():
        return {"logits": sketch(net(f.sparse()).slice(f).F)}


@core
def net_unet_three_sgd_steps(ME, device):
    rng = RandomState(1320)
    net = prepare(UNet(ME, 3, 4, (4, 6)), rng, device)
    start = {key: value.clone() for key, value in net.state_dict().items()}
    optimizer = torch.optim.SGD(net.parameters(), lr=0.2, momentum=0.9, weight_decay=1e-4)
    losses = []
    for _ in range(3):
        x, _ = sparse(ME, device, rng, sites(rng), 3)
        labels = on(device, rng.randint(4, size=len(x))).long()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(x).F, labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    moved = {f"change.{key}": value - start[key] for key, value in net.state_dict().items()}
    return {"losses": torch.stack(losses), **moved}


@core
def net_resnet_from_library_blocks(ME, device):
    blocks = importlib.import_module(f"{ME.__name__}.modules.resnet_block")

    def shortcut(cin, cout):
        return nn.Sequential(conv(ME, cin, cout, 1, stride=2), ME.MinkowskiBatchNorm(cout))

    net = nn.Sequential(
        normed(ME, conv(ME, 3, 6, 3), 6),
        ME.MinkowskiAvgPooling(kernel_size=2, stride=2, dimension=3),
        blocks.BasicBlock(6, 6, dimension=3),
        blocks.BasicBlock(6, 8, stride=2, downsample=shortcut(6, 8), dimension=3),
        blocks.Bottleneck(8, 4, stride=2, downsample=shortcut(8, 16), dimension=3),
        ME.MinkowskiGlobalAvgPooling(),
        ME.MinkowskiLinear(16, 5),
    )
    return through(ME, device, 133, net, 3, counts=(150, 110, 130), lo=-6, hi=6)


@full
def net_generative_decoder_with_pruning(ME, device):
    rng = RandomState(134)
    x, feats = sparse(ME, device, rng, np.int32([[0, 0, 0, 0], [1, 0, 0, 0]]), 6, tensor_stride=8)

    def stage(cin, cout):
        layers = [generative(ME, cin, cout, 2, stride=2), ME.MinkowskiBatchNorm(cout)]
        layers += [ME.MinkowskiELU(), conv(ME, cout, cout, 3), ME.MinkowskiELU()]
        return nn.ModuleDict({"grow": nn.Sequential(*layers), "score": conv(ME, cout, 1, 1)})

    net = prepare(nn.ModuleList([stage(6, 6), stage(6, 4), stage(4, 4)]), rng, device)
    out, loss = {}, 0
    for i, level in enumerate(net):
        x = level["grow"](x)
        score = level["score"](x)
        out.update(snapshot(score, f"score{i}"))
        loss = loss + weighted_sum(rng, out[f"score{i}.F"])
        x = ME.MinkowskiPruning()(x, score.F[:, 0] > 0)
    out.update(snapshot(x))
    (loss + weighted_sum(rng, out["out.F"])).backward()
    return {"grad.input": feats.grad, **out, **parameter_grads(net), **layout(net)}
