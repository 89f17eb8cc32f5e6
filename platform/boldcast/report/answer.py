"""The page's opening: which model is best, by how much, and how sure that is."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from boldcast.analyses.summaries import averaged, misplaced_peaks
from boldcast.errors import some
from boldcast.evaluation.significance import LEVEL
from boldcast.report.blocks import shown
from boldcast.report.findings import Findings
from boldcast.report.wording import MEASURES, TASKS, counted


class Answer(NamedTuple):
    """The sentences about the best encoder, or the best decoder."""

    task: str
    best: str
    score: str
    measure: str
    leads: list[str]
    details: list[str]


def answers(findings: Findings) -> Iterator[Answer]:
    """Yield the answer for encoders and the one for decoders, where there are any."""
    for metric, task in TASKS.items():
        ranked = findings.ranked(metric).to_dicts()
        if not ranked:
            continue
        best, *others = ranked
        own = averaged(findings.subject_scores.filter(label=best["label"]), ["metric"], "value")
        details = list(_encoder(findings, best) if metric == "r" else _decoder(best, dict(own.rows())))
        # Where the runner-up is a variation of the winner, the reader also wants the best rival.
        rivals = others[:1] + [other for other in others if other["model"] != best["model"]][:1]
        labels = dict.fromkeys(rival["label"] for rival in rivals)
        leads = [_lead(findings, metric, best["label"], label) for label in labels]
        score, measure = shown(best["value"], MEASURES[metric].style), "mean test r" if metric == "r" else "top-10"
        yield Answer(f"{'Best' if others else 'The only'} {task}", best["label"], score, measure, leads, details)


def alerts(findings: Findings) -> Iterator[str]:
    """Yield the warnings that should be read before the scores are believed."""
    for name, folder in findings.jobs.items():
        if failures := sum(note.kind == "failure" for note in folder.notes):
            yield f"{counted(failures, 'part')} of {name} failed, so these results are incomplete. See the notes."
    curves = findings["lag_scores"].filter(pl.col("label").is_in(findings.leading("r", 1))).drop_nulls("r")
    if late := misplaced_peaks(curves):
        peaks = some(f"{shown(lag, '{:+g}')} for subject {subject}" for subject, lag in late.items())
        yield (
            f"The clock may be wrong: {curves['label'][0]} scores best at a lag other than 0 ({peaks}). Check the "
            "onsets, the start times and the model’s lags."
        )


def _encoder(findings: Findings, best: dict) -> Iterator[str]:
    size = counted(best["subjects"], "subject")
    yield f"The mean is over {size}." if best["subjects"] > 1 else "The score is from one subject."
    noise = findings.against_noise.filter(label=best["label"]).row(0, named=True)
    if noise["significant"] is not None:
        yield f"It predicts {noise['significant']:.0%} of a subject’s targets above chance (q ≤ {LEVEL}), on average."
    if noise["reliable_targets"] is None:
        return
    everyone = "all subjects’ " if best["subjects"] > 1 else "the "
    among = f"Of {everyone}{counted(noise['targets'], 'target')}"
    if noise["r_normalised"] is None:
        yield f"{among}, too few have a reliable noise ceiling to normalise r by."
    else:
        yield (
            f"{among}, the noise ceiling is reliable in {noise['reliable_targets']:,.0f}. There r is "
            f"{shown(noise['r_reliable'])} against a ceiling of {shown(noise['ceiling_reliable'])}, so normalised r "
            f"is {shown(noise['r_normalised'], '{:.2f}')}."
        )


def _decoder(best: dict, scores: dict[str, float]) -> Iterator[str]:
    yield (
        f"The true segment is among its first ten of {scores['candidates']:,.0f} candidates for {best['value']:.1%} of "
        f"test steps, against {scores['top10_chance']:.1%} by chance, over {counted(best['subjects'], 'subject')}."
    )


def _lead(findings: Findings, metric: str, best: str, other: str) -> str:
    def size(value: float) -> str:
        return shown(value) if metric == "r" else shown(100 * value, "{:.1f}")

    found = findings.lead(metric, best, other)
    lead = f"It leads {other} by {size(found.difference)}{'' if metric == 'r' else ' points'}"
    is_same = findings.same_test_data(metric, best, other)
    caveat = "" if is_same else " The two were not scored on the same test data, so the lead may not be the model’s."
    if found.low is None or found.high is None:
        return f"{lead}.{caveat or ' There are too few subjects or runs to say how sure that is.'}"
    verdict = "The lead is clear." if found.low > 0 else "These data cannot tell the two apart."
    interval = f"95% interval {size(found.low)} to {size(found.high)}, paired over {counted(found.units, found.unit)}"
    return f"{lead} ({interval}).{caveat or ' ' + verdict}"
