"""Replaces itself with the dialect; see `voxact.install_aliases`."""

from voxact.minkowski._aliases import register

register()
