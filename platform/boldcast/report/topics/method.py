"""A diagram of each job: which features go to which models."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from boldcast.report import figures
from boldcast.report.blocks import Block, Picture
from boldcast.report.findings import Findings

FEATURES_AT, MODELS_AT, BOLD_AT, HALF_BOX = 0.17, 0.62, 0.93, 0.145


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield a diagram of each job."""
    for name, folder in findings.jobs.items():
        features, models = folder.job.get("features", {}), folder.job.get("models", {})
        decoders = set(folder.table("metrics").filter(metric="top10")["model"])
        if features and models:
            yield _diagram(name, features, models, decoders)


def _diagram(job: str, features: dict[str, Any], models: dict[str, Any], decoders: set[str]) -> Picture:
    figure = Figure(figsize=(figures.WIDE_INCHES, 0.2 + 0.52 * max(len(features), len(models))))
    left, middle = ({name: 1 - (n + 0.5) / len(side) for n, name in enumerate(side)} for side in (features, models))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], frameon=False)

    def box(x: float, y: float, half_width: float, name: str, about: str) -> None:
        axes.barh(y, 2 * half_width, 0.44 / figure.get_figheight(), x - half_width, color="#eef5f9", ec=figures.PALE)
        text = "\n".join(figures.short(line, 42, 1) for line in (name, about) if line)
        axes.text(x, y, text, ha="center", va="center", size=9)

    def arrow(start: tuple[float, float], end: tuple[float, float], is_reversed: bool) -> None:
        style = {"arrowstyle": "<|-" if is_reversed else "-|>", "color": figures.GREY, "linewidth": 0.8}
        axes.annotate("", end, start, arrowprops=style)

    for name, options in features.items():
        box(FEATURES_AT, left[name], HALF_BOX, name, str(options.get("model") or options.get("kind", "")))
    links = []
    for name, options in models.items():
        box(
            MODELS_AT,
            middle[name],
            HALF_BOX * 0.7,
            name,
            " ".join([options.get("kind", ""), *options.get("members", [])]),
        )
        arrow((MODELS_AT + HALF_BOX * 0.7, middle[name]), (BOLD_AT - 0.05, 0.5), name in decoders)
        for feature in () if "members" in options else options.get("features") or features:
            arrow((FEATURES_AT + HALF_BOX, left[feature]), (MODELS_AT - HALF_BOX * 0.7, middle[name]), name in decoders)
            links.append((feature, name, options.get("kind")))
    box(BOLD_AT, 0.5, 0.05, "BOLD", "")
    numbers = pl.DataFrame(links, dict.fromkeys(["feature", "model", "kind"], pl.String), orient="row")
    caption = "Encoders run from features to BOLD, and decoders the other way."
    return Picture(f"method-{job}", f"The features and models of {job}", caption, figures.svg(figure), numbers, "wide")
