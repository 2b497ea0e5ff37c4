# /// script
# dependencies = ["matplotlib"]
# ///
"""Draws docs/speed.svg from the first table of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt

_DOCS = Path(__file__).parent.parent / "docs"
_COLOURS = "#9aa5b1", "#9aa5b1", "#0b7285"


def main() -> None:
    lines = (_DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:5]] for line in lines if line.startswith("|"))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "vox8", "font.size": 9}
    figure, charts = plt.subplots(2, 2, figsize=(8, 3), sharey=True, layout="constrained")
    for chart, (name, *values) in zip(charts.flat, rows, strict=False):
        chart.bar_label(chart.barh(head[1:], [float(value) for value in values], color=_COLOURS), values, padding=3)
        chart.set_title(f"{name} ({'less' if name.endswith('ms') else 'more'} is better)", loc="left", fontsize=10)
        chart.tick_params(left=False, bottom=False, labelbottom=False)
        chart.spines[:].set_visible(False)
        chart.margins(x=0.15)
    charts[0, 0].invert_yaxis()
    figure.savefig(_DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
