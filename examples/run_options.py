"""The command-line options that the demo and the benchmarks share."""

import argparse
from pathlib import Path

import torch

import voxact

FORMATS = "KITTI or nuScenes .bin, NPY, PLY, PCD, LAS or text"


def columns_for(path: Path, given: list[Path], columns: int | None) -> int | None:
    """In a mix of files, --columns is for the .bin files. With none, it must fit the others."""
    bins = [other for other in given if other.suffix.lower() == ".bin"]
    return columns if path in bins or not bins else None


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--columns", type=int, help="the float32 values per point in a .bin")
    parser.add_argument("--voxel-size", type=float, default=0.05, help="default: %(default)s")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], help="default: the GPU if there is one"
    )
    parser.add_argument(
        "--dtype",
        choices=["float16", "bfloat16", "float32", "float64"],
        help="default: float16 on a GPU, float32 on the CPU",
    )
    parser.add_argument(
        "--path", choices=["auto", "wgmma", "mma_sync", "fallback", "cpu"], default="auto"
    )


def has_gpu() -> bool:
    return torch.cuda.is_available() and "CPU-only" not in voxact.build_info()


def device_and_dtype(arguments: argparse.Namespace) -> tuple[torch.device, torch.dtype]:
    name = arguments.device or ("cuda" if has_gpu() else "cpu")
    if name == "cuda" and not has_gpu():
        raise ValueError("--device cuda needs a GPU that torch sees, and a build with CUDA")
    dtype = arguments.dtype or ("float16" if name == "cuda" else "float32")
    return torch.device(name), getattr(torch, dtype)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} threads"
