"""Replaces itself with the dialect; see `voxact.install_aliases`."""

from voxact._aliases import register_minkowski

register_minkowski()
