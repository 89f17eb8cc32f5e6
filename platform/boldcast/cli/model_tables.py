"""Registered models as text. Columns are never folded, so that a name can be copied or piped whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from boldcast.errors import some


def print_models(models: Sequence[Mapping[str, Any]]) -> None:
    """Print a row for each model that `catalogue.list_models` returns."""
    rows = [
        [
            model["name"],
            model["kind"],
            str(model["latest"]),
            _headline(model["scores"]),
            " ".join(f"{alias}={number}" for alias, number in model["aliases"].items()),
        ]
        for model in models
    ]
    _print_columns([["Model", "Kind", "Latest", "Test score", "Aliases"], *rows])


def print_version(version: Mapping[str, Any]) -> None:
    """Print a version as `catalogue.describe` returns it."""
    data, subject = version["data"], version["subject"]
    sections = {
        "Model": [f"{version['name']}/{version['version']}"],
        "Aliases": [", ".join(version["aliases"]) or "none"],
        "Registered": [version["created"]],
        "Job": [version["job"]],
        "Decoder" if version["decodes"] else "Encoder": [_options(version["model"])],
        "Subject": ["any, through the shared head" if subject is None else subject],
        "Scores": [f"{name} {value:.6g}" for name, value in version["scores"].items()] or ["not scored"],
        "Features": [f"{name}: {_options(options)}" for name, options in version["features"].items()],
        "BOLD": [f"{version['targets']:,} targets at a TR of {version['tr']:g} s; {_options(version['bold'])}"],
    }
    if data:
        sections |= {
            "Study": [_options(data["study"])],
            "Split": [_options(data["split"])],
            "Trained on": [_rows(data["train"])],
            "Tested on": [_rows(data["test"])],
            "Data key": [data["key"]],
        }
    sections["Code"] = [", ".join(f"{name} {number}" for name, number in version["code"].items())]
    sections["Format"] = [str(version["format"])]
    sections["MLflow run"] = [version["run"] or "none"]
    _print_columns([["" if n else title, line] for title, lines in sections.items() for n, line in enumerate(lines)])


def _headline(scores: Mapping[str, float]) -> str:
    if "test_top10" in scores:
        return f"top-10 {scores['test_top10']:.1%}"
    return f"r {scores['test_r']:.3f}" if "test_r" in scores else "not scored"


def _options(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_value(value)}" for key, value in options.items() if value not in ([], {}))


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{some(map(_value, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _rows(side: Mapping[str, Any]) -> str:
    if not side["rows"]:
        return "nothing"
    subjects = _counted("subjects", side["subjects"][:5], side["subject_count"])
    return f"{side['rows']:,} rows; {subjects}; {_counted('stimuli', side['stimuli'][:5], side['stimulus_count'])}"


def _counted(what: str, names: Sequence[str], count: int) -> str:
    if not names:
        return f"{what}: {count}, not named"
    return f"{what} {', '.join(names)}" + (f" and {count - len(names)} more" if count > len(names) else "")


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        print("".join(mark if mark.isprintable() else "?" for mark in line))  # others' text must not drive the terminal
