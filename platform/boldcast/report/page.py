"""The self-contained HTML report."""

import base64

import jinja2

from boldcast import storage
from boldcast.job.schema import Job
from boldcast.report import figures
from boldcast.report.results import Results, job_text
from boldcast.report.tables import by_subject
from boldcast.report.wording import score_tables


def write_page(job: Job, results: Results) -> None:
    metrics, scores = results.metrics, results.scores
    sections = []
    for table in score_tables(metrics):
        drawn = {"Each dot is a subject, and the bar is their mean.": figures.subject_scores(metrics, table.metric)}
        if table.metric == "r":
            drawn["Each dot is one subject's target or, where there are many, a quantile."] = figures.target_scores(
                scores
            )
        else:
            pool = float(by_subject(metrics).filter(metric="candidates")["value"].to_numpy().mean())
            drawn["How often the true segment is among the first k."] = figures.rank_curve(results.rank_curves, pool)
        sections.append((table, {caption: base64.b64encode(svg.encode()).decode() for caption, svg in drawn.items()}))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("boldcast", "report"), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        job=job, job_text=job_text(job), sections=sections, notes=results.notes, models=results.models
    )
    storage.write_text(results.folder / "report.html", page)
