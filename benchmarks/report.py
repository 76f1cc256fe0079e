"""Tables of results."""

import statistics
from typing import Any

Row = dict[str, Any]


def cell(value: object) -> str:
    if isinstance(value, float):
        return (
            f"{value:.1e}" if value < 0.05 else f"{value:,.2f}" if value < 10 else f"{value:,.1f}"
        )
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def print_table(rows: list[Row]) -> None:
    names = [n for n in rows[0] if n != "kernels" and any(row[n] is not None for row in rows)]
    lines = [names, *([cell(row[name]) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(*(text.rjust(width) for text, width in zip(line, widths, strict=True)), sep="  ")
    if ratios := [row["times_peer"] for row in rows if row.get("times_peer")]:
        mean = statistics.geometric_mean(ratios)
        print(f"Geometric mean of {len(ratios)}: {mean:.2f} times as fast as the best peer")
