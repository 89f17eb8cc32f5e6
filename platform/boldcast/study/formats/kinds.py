"""The formats that a study can be in. The format `name` is the class `NameFormat` in the module `name`."""

from pkgutil import resolve_name
from typing import Any

from boldcast.errors import InputError, suggest
from boldcast.options import parse
from boldcast.study.formats.format import Format

FORMATS = {
    name: f"boldcast.study.formats.{name}:{name.title()}Format"
    for name in ("table", "algonauts", "lebel", "cephalonauts", "convers", "bids")
}


def parse_format(given: dict[str, Any]) -> Format:
    """Validate a job's `study` section as the format that it names."""
    if (name := str(given.get("format", "table"))) not in FORMATS:
        raise InputError(f"study.format: unknown format '{name}'; {suggest(name, FORMATS)}")
    return parse(resolve_name(FORMATS[name]), given | {"format": name}, "study")
