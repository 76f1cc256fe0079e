"""Left out."""

raise ImportError(
    "voxact.spconv does not have int8 quantization; run the model in float16 or bfloat16"
)
