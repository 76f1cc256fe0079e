"""Layers, maps and the network, beside a plain PyTorch baseline and the floor."""
