"""A file for each operation on plain tensors: forward pass, gradient and recording rule."""
