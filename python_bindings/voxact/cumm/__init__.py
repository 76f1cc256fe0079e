"""The part of cumm that spconv's users call."""

from voxact.cumm import tensorview

__all__ = ["tensorview"]
