"""Replaces itself with the dialect or the real package; see `voxact.install_aliases`."""

from voxact._dialect.aliases import resolve

resolve(__name__)
