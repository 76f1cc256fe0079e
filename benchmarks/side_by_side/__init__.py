"""Voxact and whichever other engines are installed, checked and timed in one run."""
