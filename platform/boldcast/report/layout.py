"""The sections of the page in order, and the files that are saved beside it."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import polars as pl

from boldcast.report import figures
from boldcast.report.answer import alerts, answers
from boldcast.report.blocks import Block, Picture
from boldcast.report.findings import Findings
from boldcast.report.folder import Folder
from boldcast.report.maps import export_maps, load_brains, map_values
from boldcast.report.tables import write_tsv
from boldcast.report.topics import (
    ablations,
    brains,
    differences,
    method,
    regions,
    retrieval,
    scores,
    search,
    timing,
    training,
)
from boldcast.report.wording import counted
from boldcast.store.files import write_text
from boldcast.store.keys import key_of


def write_report(folders: Sequence[Folder], page: Path) -> list[Path]:
    """Draw the page with its figures and maps, and return every file that was written."""
    findings, written = Findings.of(folders), [page]
    on_brains: list[Block] = []
    with figures.drawing():
        if found := load_brains(findings):
            values = map_values(findings)
            written += (maps := export_maps(values, found, page.parent / "maps"))
            note = f"The folder maps/ beside this page has {counted(len(maps), 'file')} in the space of the input."
            on_brains = [*brains.blocks(findings, values, found), note]
        topics = {
            "Encoders": scores.blocks(findings, "r"),
            "Decoders": scores.blocks(findings, "top10"),
            "Differences": differences.blocks(findings),
            "Brain maps": on_brains,
            "Conditions and films": scores.by_stimuli(findings),
            "Regions": regions.blocks(findings),
            "Timing": timing.blocks(findings),
            "Retrieval": retrieval.blocks(findings),
            "Ablations": ablations.blocks(findings),
            "Search": search.blocks(findings),
            "Training": training.blocks(findings),
            "Method": method.blocks(findings),
        }
        sections = {title: blocks for title, topic in topics.items() if (blocks := list(topic))}
    saved = [block for blocks in sections.values() for block in blocks if not isinstance(block, str)]
    stems = dict(zip(saved, _file_names([block.name for block in saved]), strict=True))
    for block, stem in stems.items():
        written.append(path := page.parent / "figures" / f"{stem}.tsv")
        write_tsv(_for_export(block.numbers), path)
        if isinstance(block, Picture):
            written.append(path := path.with_suffix(".svg"))
            write_text(path, block.svg)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("boldcast", "report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    text = environment.get_template("page.html").render(
        jobs=findings.jobs,
        answers=list(answers(findings)),
        alerts=list(alerts(findings)),
        sections=sections,
        stems=stems,
    )
    write_text(page, text)
    return written


def _file_names(names: Sequence[str]) -> list[str]:
    """Return plain file names that are distinct even where case does not count."""
    stems: list[str] = []
    for name in names:
        stem = plain = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:80].strip("-")
        while stem in stems:
            stem = f"{plain}-{key_of(stem)[:4]}"
        stems.append(stem)
    return stems


def _for_export(numbers: pl.DataFrame) -> pl.DataFrame:
    """Call the labels `model`, and drop a `chance` that has no values."""
    if not figures.has_chance(numbers):
        numbers = numbers.drop("chance", strict=False)
    if "label" not in numbers.columns:
        return numbers
    plain = numbers.drop("model", "variation", strict=False)
    return plain.rename({"label": "model", "other_label": "other_model"}, strict=False)
