"""Training curves."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from boldcast.job.changes import BASE
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture
from boldcast.report.findings import Findings
from boldcast.report.wording import TASKS

MOST_FITS = 30


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield a figure for each trained model, since their losses are on different scales."""
    curves = findings["training_curves"]
    colours = {
        label: colour for metric in TASKS for label, colour in figures.colours_of(findings.leading(metric)).items()
    }
    for label in dict.fromkeys([*colours, *curves.filter(variation=BASE)["label"].unique(maintain_order=True)]):
        numbers = curves.filter(label=label).select("label", "subject", "fold", "seed", "epoch", "loss", "validation")
        if numbers.is_empty():
            continue
        fits = numbers.partition_by("subject", "fold", "seed")
        drawn = fits[:MOST_FITS]
        titles = {"loss": "Training loss", "validation": "Validation loss"}
        columns = [column for column in titles if numbers[column].is_not_null().any()] or ["loss"]
        figure = Figure(figsize=(figures.HALF_INCHES, 2.3), layout="constrained")
        for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
            for fit in drawn:
                style = "-" if len(fit) > 1 else "o"
                axes.plot(fit["epoch"], fit[column], style, color=colours.get(label, figures.GREY), lw=1.2, alpha=0.75)
            axes.set(title=titles[column], xlabel="Epoch")
            axes.locator_params(nbins=4)
            axes.locator_params("x", integer=True)
        caption = "A line for each fit." if len(fits) <= MOST_FITS else f"The first {MOST_FITS} of {len(fits):,} fits."
        yield Picture(f"training-{label}", label, caption, figures.svg(figure), numbers)
