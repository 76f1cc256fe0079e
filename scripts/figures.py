"""Draws the manual's charts and writes its tables of measurements, from docs/figures.yml.

A page gets a figure between the lines `<!-- figure NAME -->` and `<!-- end -->`.
With --check it writes nothing, and fails if a page or a chart is out of date.
"""

import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
CHARTS = ROOT / "docs/charts"
SLOT = re.compile(r"<!-- figure ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
OURS = ("#4f9de0", "#14477d", "#9cc8f0")
THEIRS = ("#e08a2e", "#8a8a8a", "#c4c4c4", "#8c5a2b")

Figure = dict[str, Any]


def cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int | float) else str(value)


def table(figure: Figure) -> str:
    columns = figure["columns"]
    rows = [list(map(cell, row)) + [""] * (len(columns) - len(row)) for row in figure["rows"]]
    rule = "|---" * len(columns) + "|"
    head, *body = ("| " + " | ".join(row) + " |" for row in [columns, *rows])
    return "\n".join([head, rule, *body])


def digest(figure: Figure) -> str:
    """A chart carries this, since its bytes differ between versions of matplotlib."""
    return hashlib.sha256(json.dumps(figure).encode()).hexdigest()


def draw(figure: Figure, path: Path) -> None:
    """A group of bars for each row, with a bar for each of the chart's columns."""
    import matplotlib
    from matplotlib.figure import Figure as Canvas

    chart, rows = figure["chart"], figure["rows"]
    series = chart.get("columns", figure["columns"][1:])
    # With `relative_to`, a bar is its share of that column, so that short rows can be seen.
    base = figure["columns"].index(chart["relative_to"]) if "relative_to" in chart else None
    canvas = Canvas((8, 1.3 + len(rows) * (0.1 + 0.15 * len(series))), layout="constrained")
    axes = canvas.subplots()
    ours, theirs, height = iter(OURS), iter(THEIRS), 0.8 / len(series)
    for at, name in enumerate(series):
        column = figure["columns"].index(name)
        bars = {
            place + (at + 0.5) * height - 0.4: row[column] / (1 if base is None else row[base])
            for place, row in enumerate(rows)
            if column < len(row) and row[column] is not None
        }
        colour = next(ours if name.startswith("Voxact") else theirs)
        axes.barh(list(bars), list(bars.values()), height, color=colour, label=name)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set(xlabel=chart["axis"], ylim=(len(rows) - 0.5, -0.5), axisbelow=True)
    axes.grid(axis="x", color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.suptitle(chart["title"])
    canvas.legend(loc="outside lower center", ncols=min(4, len(series)), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "voxact"}):
        canvas.savefig(path, metadata={"Date": None, "Creator": None, "Identifier": digest(figure)})


def filled(page: Path, figures: dict[str, Figure]) -> str:
    def fill(slot: re.Match[str]) -> str:
        name, figure = slot[1], figures[slot[1]]
        parts = [table(figure)]
        if "chart" in figure:
            chart = os.path.relpath(CHARTS / f"{name}.svg", page.parent)
            parts.insert(0, f"![{figure['chart']['title']}]({chart})")
        return "\n\n".join([f"<!-- figure {name} -->", *parts, "<!-- end -->"])

    return SLOT.sub(fill, page.read_text())


def main(check: bool) -> int:
    figures: dict[str, Figure] = yaml.safe_load((ROOT / "docs/figures.yml").read_text())
    charts = {CHARTS / f"{name}.svg": one for name, one in figures.items() if "chart" in one}
    pages = {page: filled(page, figures) for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
    stale = [page for page, text in pages.items() if page.read_text() != text]
    stale += [path for path in CHARTS.glob("*") if path not in charts]
    stale += [
        path for path in charts if not path.exists() or digest(charts[path]) not in path.read_text()
    ]
    for path in stale:
        if check:
            print(f"{path.relative_to(ROOT)} is out of date; run scripts/docs --update")
        elif path in pages:
            path.write_text(pages[path])
        elif path in charts:
            CHARTS.mkdir(exist_ok=True)
            draw(charts[path], path)
        else:
            path.unlink()
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main(bool(sys.argv[1:])) if sys.argv[1:] in ([], ["--check"]) else __doc__)
