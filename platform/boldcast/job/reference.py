"""The job file's JSON Schema and its reference page, both made from the classes that validate it."""

import json
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel

from boldcast.evaluation.splits import Split
from boldcast.features import kinds as feature_kinds
from boldcast.job.schema import Repeats, Resources, Sections
from boldcast.models import kinds as model_kinds
from boldcast.study.formats.kinds import FORMATS
from boldcast.study.recipe import BoldRecipe

Schema = dict[str, Any]

INTRODUCTION = """\
# Job reference

Every key, with its type and default; `make docs` writes this page from the code. A key with no default is optional, or
follows from the data. Where a list is taken, one value also does. [Jobs](jobs.md) links to the pages that explain them.

`boldcast schema > job.schema.json` writes the same as a JSON Schema. For completion in an editor, start a job file with
`# yaml-language-server: $schema=job.schema.json`.
"""
PLAIN_SECTIONS: dict[str, type[BaseModel]] = {"bold": BoldRecipe, "split": Split, "resources": Resources}
WORDS = {"integer": "whole number", "string": "text", "boolean": "true or false", "object": "mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def job_schema() -> Schema:
    """Return the JSON Schema of a job file."""
    schema = _section(Sections)
    schema["properties"] |= {name: _section(options) for name, options in PLAIN_SECTIONS.items()} | {
        "study": _one_of("format", FORMATS),
        "features": {"type": "object", "additionalProperties": _one_of("kind", feature_kinds.KINDS)},
        "models": {"type": "object", "additionalProperties": _one_of("kind", model_kinds.KINDS, Repeats)},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "boldcast job"} | schema


def reference_page() -> str:
    """Return the Markdown of docs/reference.md."""
    parts = [INTRODUCTION, _table("## The top level", _fields(Sections))]
    parts += [_table(f"## `{name}`", _fields(options)) for name, options in PLAIN_SECTIONS.items()]
    parts += _kinds("study", "format", FORMATS)
    parts += _kinds("features", "kind", feature_kinds.KINDS)
    return "\n".join([*parts, *_kinds("models", "kind", model_kinds.KINDS, Repeats)])


def _fields(*classes: type[BaseModel]) -> dict[str, Schema]:
    """Each field's schema, with its description."""
    schemas = [options.model_json_schema() for options in classes]
    return {
        name: _inlined(field, each.get("$defs", {})) for each in schemas for name, field in each["properties"].items()
    }


def _inlined(schema: Any, definitions: Mapping[str, Schema]) -> Any:
    if isinstance(schema, list):
        return [_inlined(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items() if key != "title"}


def _as_typed(schema: Schema) -> Schema:
    """Widen a schema to a job's short forms: a number for a name, one value for a list, a list for names."""
    schema = dict(schema)
    if "anyOf" in schema:
        return schema | {"anyOf": [_as_typed(each) for each in schema["anyOf"]]}
    if schema.get("type") == "string" and not {"enum", "const"} & schema.keys():
        return schema | {"type": ["string", "number"]}
    about = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    if schema.get("type") == "array" and "items" in schema:
        return about | {"anyOf": [schema | {"items": (item := _as_typed(schema["items"]))}, item]}
    if "properties" in schema:  # a fold, which may be just its test names
        fields = {name: _as_typed(field) for name, field in schema["properties"].items()}
        return about | {"anyOf": [schema | {"properties": fields}, next(iter(fields.values()))]}
    if isinstance(values := schema.get("additionalProperties"), dict):
        schema["additionalProperties"] = _as_typed(values)
        if values.get("type") == "string":
            return about | {"anyOf": [schema, _as_typed({"type": "array", "items": values})]}
    return about | schema


def _section(*classes: type[BaseModel]) -> Schema:
    properties = {name: _as_typed(field) for name, field in _fields(*classes).items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _one_of(key: str, kinds: Mapping[str, str], *shared: type[BaseModel]) -> Schema:
    """`format` may be left out, for the first. A `kind` may be a user's own class, whose keys are unknown."""
    cases = [
        {
            "if": {"properties": {key: {"const": kind}}, "required": [key] * (kind != "table")},
            "then": _section(resolve_name(name), *shared),
        }
        for kind, name in kinds.items()
    ]
    choices = [{"enum": list(kinds)}] + [{"type": "string", "pattern": ":"}] * (key == "kind")
    return {
        "type": "object",
        "required": [key] * (key == "kind"),
        "properties": {key: {"anyOf": choices}},
        "allOf": cases,
    }


def _kinds(section: str, key: str, kinds: Mapping[str, str], *shared: type[BaseModel]) -> Iterator[str]:
    """The keys that all kinds share, and then each kind's own. Kinds that are alike share a table."""
    fields = {kind: _fields(resolve_name(name), *shared) for kind, name in kinds.items()}
    first, *others = fields.values()
    common = {name: field for name, field in first.items() if all(other.get(name) == field for other in others)}
    yield _table(
        f"## `{section}`\n\nFor every `{key}`:", {name: field for name, field in common.items() if name != key}
    )
    alike: dict[str, list[str]] = {}
    for kind, own in fields.items():
        alike.setdefault(json.dumps({name: field for name, field in own.items() if name not in common}), []).append(
            kind
        )
    for own_text, names in alike.items():
        yield _table("### " + ", ".join(f"`{name}`" for name in names), json.loads(own_text))


def _table(heading: str, fields: Mapping[str, Schema]) -> str:
    rows = []
    for name, field in fields.items():
        default = "" if field.get("default") is None else f"`{json.dumps(field['default'])}`"
        rows.append(f"| `{name}` | {_in_words(field)} | {default} | {field.get('description', '')} |\n")
    return f"{heading}\n\n" + (
        "| Key | Takes | Default | Note |\n|---|---|---|---|\n" + "".join(rows) if rows else "No further keys.\n"
    )


def _in_words(schema: Schema) -> str:
    if "anyOf" in schema:
        return ", or ".join(_in_words(each) for each in schema["anyOf"] if each.get("type") != "null")
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " or ".join(f"`{choice}`" for choice in choices)
    kind = "path" if schema.get("format") == "path" else schema.get("type", "anything")
    if kind == "array":
        return f"list of {_in_words(schema.get('items') or schema.get('prefixItems', [{}])[0])}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"mapping to {_in_words(values)}"
    return " ".join(
        [WORDS.get(kind, kind), *(f"{sign} {schema[bound]:g}" for bound, sign in BOUNDS.items() if bound in schema)]
    )
