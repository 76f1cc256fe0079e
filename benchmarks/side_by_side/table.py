"""From one suite's cells to its tables."""

from collections.abc import Sequence

from benchmarks.report import Row

_KEYS = ("workload", "voxels", "channels")


def _compare(cells: Sequence[Row], ours: str | None, peers: Sequence[str]) -> list[Row]:
    """A row for each problem. A cell that failed is shown as such, and is in no ratio."""
    problems: dict[tuple[object, ...], dict[str, Row]] = {}
    for cell in cells:
        problems.setdefault(tuple(cell[key] for key in _KEYS), {})[cell["engine"]] = cell
    rows = []
    for problem, by_engine in problems.items():
        row: Row = dict(zip(_KEYS, problem, strict=True))
        for name in filter(None, (ours, *peers)):
            row[f"{name}_us"] = by_engine[name].get("us", "failed")
            row[f"{name}_error"] = by_engine[name].get("error")
        own = ours and by_engine[ours].get("us")
        times = [by_engine[name]["us"] for name in peers if "us" in by_engine[name]]
        rows.append(row | {"times_peer": min(times) / own if own and times else None})
    return rows


def tables(cells: Sequence[Row], ours: Sequence[str], peers: Sequence[str]) -> list[list[Row]]:
    """One for each of our engines, beside the peers; without ours, one of the peers alone."""
    if not ours and cells:
        return [_compare(cells, None, peers)]
    return [_compare(cells, name, peers) for name in ours]
