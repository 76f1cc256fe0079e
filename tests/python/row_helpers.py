"""Pieces of models that choose rows and sum over them, as real ones write that."""

import pytest
import torch

import voxact.minkowski as ME

prune = ME.MinkowskiPruning()


def layers():
    return {
        "conv": ME.MinkowskiConvolution(3, 3, 3, dimension=3),
        "down": ME.MinkowskiConvolution(3, 3, 2, 2, dimension=3),
        "grow": ME.MinkowskiGenerativeConvolutionTranspose(3, 3, 2, 2, dimension=3),
        "up": ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3),
        "pool": ME.MinkowskiGlobalAvgPooling(),
        "norm": ME.MinkowskiInstanceNorm(3),
    }


def named(cases):
    return pytest.mark.parametrize("function", cases.values(), ids=cases)


def response_norm(f):
    sizes = torch.norm(f, p=2, dim=0, keepdim=True)
    return f * (sizes / (sizes.mean(dim=-1, keepdim=True) + 1e-6)) + f


def as_a_detector(x, scores, most=40):
    keep = scores.new_zeros(len(scores), dtype=torch.bool)
    for rows in x.decomposition_permutations:
        own = scores[rows]
        best = own.new_zeros(len(own), dtype=torch.bool)
        best[torch.topk(own.squeeze(1), min(len(own), most), sorted=False).indices] = True
        keep[rows[best]] = True
    return prune(x, keep)


def as_a_codec(x, wanted, share=1.0):
    keep = torch.zeros(len(x), dtype=torch.bool, device="cpu")
    for rows, count in zip(x.decomposition_permutations, wanted, strict=False):
        k = int(min(len(rows), count * share))
        keep[rows[x.F[rows][:, :1].squeeze().detach().topk(k).indices].cpu()] = True
    return prune(x, keep.to(x.device))


def centred(x):
    f = x.F.clone()
    for rows in x.decomposition_permutations:
        f[rows] -= f[rows].mean(0)
        f[rows] = f[rows] * 2
    return f
