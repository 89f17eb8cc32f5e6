"""A job's YAML as plain mappings, with command-line overrides applied."""

from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from boldcast.errors import InputError, suggest
from boldcast.study.tables import read_text

MOST_VALUES = 100_000  # aliases can make a short file expand without bound


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type, so that subject 010 is not 8 and a stimulus `no` is not false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_document(path: Path) -> dict[str, Any]:
    """Read a job file as a mapping, whose scalars are still text."""
    document = _parse(read_text(path), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a job file; `boldcast init` writes one to start from")
    return document


def overridden(document: Mapping[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Return the document with each `dotted.key=value` applied."""
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as dotted.key=value")
        document = with_value(document, key.strip(), _parse(value, f"--set {key}"))
    return dict(document)


def with_value(document: Mapping[str, Any], dotted: str, value: Any) -> dict[str, Any]:
    """Return a copy of the document in which a dotted key has this value."""
    changed = section = deepcopy(dict(document))
    *parents, last = dotted.split(".")
    for parent in parents:
        # A fresh mapping, since YAML aliases share one between places.
        section[parent] = dict(inner) if isinstance(inner := section.get(parent), Mapping) else {}
        section = section[parent]
    section[last] = value
    return changed


def without_nulls(value: Any) -> Any:
    """Remove the keys whose value is null, which is the same as leaving them out."""
    if isinstance(value, Mapping):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return value


def presets() -> dict[str, Path]:
    """Return the job files that come with boldcast, by name."""
    package = Path(__file__).parents[1]
    folder = package / "jobs" if (package / "jobs").is_dir() else package.parents[1] / "jobs"  # a wheel, or a checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def preset(name: str) -> Path:
    """Return the path of a job file that comes with boldcast."""
    if name not in presets():
        raise InputError(f"there is no preset '{name}'; {suggest(name, presets())}")
    return presets()[name]


def _parse(text: str, where: str) -> Any:
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "indent with spaces, close each bracket, and put text that holds : { } or * in quotation marks"
        raise InputError(f"{where}{line}: {error.problem}; {remedy}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{where} is not valid YAML: {error}") from None
    values = [document]
    for value in values:
        values.extend(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())
        if len(values) > MOST_VALUES:
            raise InputError(f"{where} holds over {MOST_VALUES:,} values; check its aliases")
    return document
