"""`accelerate`: recordings that read a model's own tensors, and have gradients."""
