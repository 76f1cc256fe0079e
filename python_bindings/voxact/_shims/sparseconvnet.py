"""Replaces itself with the dialect; see `voxact.install_aliases`."""

from voxact._aliases import register_sparseconvnet

register_sparseconvnet()
