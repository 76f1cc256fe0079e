"""Replaces itself with the dialect; see `voxact.install_aliases`."""

from voxact.sparseconvnet._aliases import register

register()
