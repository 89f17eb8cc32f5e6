"""The look that all figures share, and the few kinds of chart that most of them are."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter

from boldcast.report.wording import Measure

INK, GREY, PALE = "#24303c", "#7b8794", "#dde3e8"
# These stay distinct to readers who are colour-blind.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6f5aa8", "#8c8c3a")
HALF_INCHES, WIDE_INCHES = 5.0, 10.0
MOST_DOTS = 200
STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is text
    "svg.fonttype": "none",  # so that a figure's words can be edited, and the reader's fonts supply every script
    "svg.hashsalt": "boldcast",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
    "savefig.dpi": 170,
} | dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK)
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@contextmanager
def drawing() -> Iterator[None]:
    """Within this context, figures look the same whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def new_axes(height: float = 3.0, width: float = HALF_INCHES) -> Axes:
    """Return the axes of a new figure, whose size is in inches."""
    return Figure(figsize=(width, height), layout="constrained").subplots()


def svg(drawn: Axes | Figure) -> str:
    """Return a figure as SVG text."""
    text, figure = io.StringIO(), drawn.get_figure(root=True)
    assert figure
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return NOT_XML.sub("\ufffd", text.getvalue())


def short(name: object, width: int = 24, lines: int = 2) -> str:
    """Wrap a name, and cut it in the middle if it is too long, since names tend to differ at an end."""
    text, most = " ".join(str(name).split()), width * lines - 4
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return "\n".join(textwrap.wrap(text, width))


def colours_of(labels: Sequence[str]) -> dict[str, str]:
    """Give each label a colour, in order."""
    return dict(zip(labels, cycle(COLOURS)))


def legend(axes: Axes, colours: dict[str, str], dashed: Sequence[str] = (), dotted: Sequence[str] = ()) -> None:
    """Add a legend above the chart, which grows for it. Names are passed apart, as matplotlib hides those with `_`."""
    names = [short(name, 56, 1) for name in (*colours, *dashed, *dotted)]
    marks = [Line2D([], [], color=colour, linewidth=5) for colour in colours.values()]
    marks += [Line2D([], [], color=GREY, linestyle="--") for _ in dashed]
    marks += [Line2D([], [], color=GREY, linestyle=":") for _ in dotted]
    figure = axes.get_figure(root=True)
    assert figure
    columns = max(1, int(figure.get_figwidth() * 12) // (max(map(len, names), default=0) + 5))
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(names) // columns))
    figure.legend(marks, names, loc="outside upper left", ncols=columns, handlelength=1.2, columnspacing=1.2)


def label_axis(axis: Any, measure: Measure) -> None:
    """Give an axis the title, grid and number format of a measure."""
    axis.set_label_text(measure.title)
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.grid(True)
    if "%" in measure.style:
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}%".replace("-", "−"))


def logarithmic(axes: Axes) -> None:
    """Make the x axis logarithmic, with plain numbers at its ticks."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def name_rows(axes: Axes, names: Sequence[object]) -> None:
    """Label the y axis with one name for each row, from the top."""
    axes.set(yticks=range(len(names)), yticklabels=[short(name) for name in names], ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)


def strips(table: pl.DataFrame, rows: str, value: str, measure: Measure, colours: dict[str, str]) -> Axes:
    """Draw a row of dots for each of `rows`, and a bar at their mean. Too many dots are thinned to quantiles."""
    groups = table.drop_nulls(value).partition_by(rows)
    axes, random = new_axes(0.9 + 0.4 * len(groups)), np.random.default_rng(0)
    for height, group in enumerate(groups):
        values = group[value].to_numpy()
        dots = values if len(values) <= MOST_DOTS else np.quantile(values, np.linspace(0, 1, MOST_DOTS))
        heights = height + random.permutation(np.linspace(-0.24, 0.24, len(dots) + 2)[1:-1])
        size, colour = (6 if len(dots) < 20 else 3.5), colours.get(group[rows][0], GREY)
        axes.plot(dots, heights, "o", color=colour, markersize=size, alpha=0.7, markeredgewidth=0)
        axes.plot([values.mean()] * 2, [height - 0.32, height + 0.32], color=INK, linewidth=2)
        if has_chance(group):
            axes.vlines(group["chance"].drop_nulls().to_numpy().mean(), height - 0.32, height + 0.32, INK, "dotted")
    axes.axvline(0, color=PALE, linewidth=1, zorder=1)
    name_rows(axes, [group[rows][0] for group in groups])
    label_axis(axes.xaxis, measure)
    return axes


def bars(table: pl.DataFrame, category: str, value: str, measure: Measure, colours: dict[str, str]) -> Axes:
    """Draw a bar for each category and label, with whiskers from `low` to `high` and a mark at `chance`, if given."""
    names = table[category].unique(maintain_order=True).to_list()
    labels = table["label"].unique(maintain_order=True).to_list()
    is_upright = len(names) * max(4, *(len(str(name)) + 1 for name in names)) <= 50
    axes = new_axes(2.7 if is_upright else 0.8 + len(names) * max(0.34, 0.1 + 0.11 * len(labels)))
    width = 0.8 / max(len(labels), 2)
    for index, label in enumerate(labels):
        own = table.filter(label=label).drop_nulls(value)
        places = np.array([names.index(name) for name in own[category]]) + (index - (len(labels) - 1) / 2) * width
        (axes.bar if is_upright else axes.barh)(places, own[value], width * 0.92, color=colours.get(label, GREY))
        if "low" in own.columns:
            whiskers = axes.vlines if is_upright else axes.hlines
            whiskers(places, own["low"].to_numpy(), own["high"].to_numpy(), color=INK, linewidth=1)
        if has_chance(own):
            marks = axes.hlines if is_upright else axes.vlines
            marks(own["chance"].to_numpy(), places - width / 2, places + width / 2, INK, "dotted", linewidth=1.6)
    (axes.axhline if is_upright else axes.axvline)(0, color=GREY, linewidth=0.8)
    if is_upright:
        axes.set(xticks=range(len(names)), xticklabels=list(map(str, names)), xlim=(-0.6, len(names) - 0.4))
        axes.tick_params(axis="x", length=0)
    else:
        name_rows(axes, names)
    label_axis(axes.yaxis if is_upright else axes.xaxis, measure)
    legend(axes, {label: colours.get(label, GREY) for label in labels}, dotted=["chance"] * has_chance(table))
    return axes


def lines(
    table: pl.DataFrame, x: str, y: str, measure: Measure, colours: dict[str, str], dashed: Sequence[str] = ()
) -> Axes:
    """Draw a line for each label, and its `chance` dotted. `dashed` names reference lines that the caller adds."""
    axes, used = new_axes(2.8), {}
    for own in table.partition_by("label"):
        own, label = own.sort(x), own["label"][0]
        used[label] = colours.get(label, GREY)
        axes.plot(own[x], own[y], color=used[label], marker="o" if len(own) < 25 else "", markersize=4)
        if has_chance(own):
            axes.plot(own[x], own["chance"], color=used[label], linestyle=":")
    label_axis(axes.yaxis, measure)
    legend(axes, used, dashed, ["chance"] * has_chance(table))
    return axes


def has_chance(table: pl.DataFrame) -> bool:
    """Return whether the table has any chance level."""
    return "chance" in table.columns and table["chance"].is_not_null().any()
