"""What this build can do."""

from voxact._dialect import build_info

CPU_ONLY_BUILD = "CPU-only" in build_info()
