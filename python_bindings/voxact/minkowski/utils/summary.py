from typing import Any

import torch


def summary(model: torch.nn.Module, summary_input: Any) -> tuple[int, int]:
    """Runs `model` and prints a line for each layer. Returns (parameters, trainable ones).

    Args:
        model: The model.
        summary_input: What to call it with.
    """
    lines = [("Layer", "Output", "Parameters")]

    def note(module: torch.nn.Module, inputs: Any, output: Any) -> None:
        shape = list(output.shape) if hasattr(output, "shape") else ""
        count = sum(parameter.numel() for parameter in module.parameters())
        lines.append((type(module).__name__, str(shape), f"{count:,}"))

    # A layer of the dialect may wrap one of torch's, and is one line all the same.
    def layers(module: torch.nn.Module) -> list[torch.nn.Module]:
        children = list(module.children())
        wraps = type(module).__module__.startswith("voxact.minkowski.Minkowski")
        if not children or (wraps and not isinstance(module, torch.nn.Sequential)):
            return [module]
        return [layer for child in children for layer in layers(child)]

    hooks = [layer.register_forward_hook(note) for layer in dict.fromkeys(layers(model))]
    try:
        with torch.no_grad():
            model(summary_input)
    finally:
        for hook in hooks:
            hook.remove()
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(*(text.rjust(width) for text, width in zip(line, widths, strict=True)), sep="  ")
    total = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(
        parameter.numel() for parameter in model.parameters() if parameter.requires_grad
    )
    print(f"{total:,} parameters, {trainable:,} trainable")
    return total, trainable
