"""The base of everything that a job file configures."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator
from pydantic.fields import FieldInfo

from boldcast.errors import InputError, suggest
from boldcast.store.buckets.path import as_path
from boldcast.store.keyed_options import ALWAYS_KEYED
from boldcast.store.keys import digest

NOT_THE_USERS = {"boldcast", "pydantic", *sys.stdlib_module_names}


class Options(BaseModel):
    """Frozen settings from a job file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def keyed(self) -> dict[str, Any]:
        """The options as they enter a key. A built-in one that was added later is left out while at its default."""
        later = {
            name
            for name, field in _later_options(type(self)).items()
            if getattr(self, name) == field.get_default(call_default_factory=True)
        }
        return self.model_dump(mode="json", exclude=later)


@cache
def _later_options(options: type[Options]) -> dict[str, FieldInfo]:
    """With the defaults that the built-in classes give them, whatever a user's subclass makes of those."""
    builtin = [each for each in options.__mro__ if issubclass(each, Options) and _is_builtin(each)]
    always = {name for each in builtin for name in ALWAYS_KEYED.get(each.__name__, "").split()}
    return {
        name: field for each in reversed(builtin) for name, field in each.model_fields.items() if name not in always
    }


def _is_builtin(options: type) -> bool:
    return options.__module__.startswith("boldcast.")


class Plugin(Options):
    """Options that also carry code, chosen by `kind`: the base of every extractor and model."""

    kind: str = Field(description="A built-in kind, or a class of your own as `package.module:Class`.")
    version: ClassVar[int] = 1  # raise it when the same options give other values

    @property
    def is_builtin(self) -> bool:
        """Whether the class is one of boldcast's own."""
        return _is_builtin(type(self))

    @property
    def declares_cost(self) -> bool:
        """Whether `cost` speaks for this class. A user's subclass may do much more than the class that it extends."""
        return self.is_builtin or "cost" in vars(type(self))

    def code_version(self) -> dict[str, Any]:
        """The version of the code that gives the results. A user's class is known by its file and its bases' files."""
        classes = [each for each in type(self).__mro__ if each.__module__.partition(".")[0] not in NOT_THE_USERS]
        files = dict.fromkeys(Path(inspect.getfile(each)) for each in classes)
        return {"version": self.version, "source": "".join(map(digest, files)) or None}

    def identity(self) -> dict[str, Any]:
        """All that determines the results, for cache keys."""
        return self.keyed() | self.code_version()


def as_list(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return [value] if isinstance(value, str | int | float) else value


def _as_location(given: Any, validate: Callable[[Any], Path]) -> Path:
    try:
        return as_path(given if isinstance(given, Path) else validate(given))
    except InputError as error:
        raise ValueError(str(error)) from None


Names = Annotated[list[str], BeforeValidator(as_list)]
Location = Annotated[Path, WrapValidator(_as_location)]  # on a disk or in a bucket


def parse[Kind: Options](schema: type[Kind], given: Any, where: str) -> Kind:
    """Validate `given`, and report each mistake by its dotted key."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for mistake in error.errors():
            field = str(mistake["loc"][0]) if mistake["loc"] else ""
            if mistake["type"] == "extra_forbidden" and len(mistake["loc"]) == 1:
                message = f"unknown key; {suggest(field, schema.model_fields)}"
            elif mistake["type"] == "missing":
                message = "this key is required; add it"
            elif mistake["type"] == "value_error":
                message = str(mistake["ctx"]["error"])
            elif mistake["type"] == "model_type":
                message = f"expected keys and values, not {mistake['input']!r}"
            else:
                message = f"{mistake['msg'].replace('Input should', 'should')}, not {mistake['input']!r}"
            problems.setdefault(".".join(filter(None, [where, field])), message)
        raise InputError(*(f"{key}: {message}" for key, message in problems.items())) from None


def parse_kind[Kind: Options](base: type[Kind], kinds: Mapping[str, str], given: Any, where: str) -> Kind:
    """Build the class that `given["kind"]` names: one of `kinds`, or a user's `package.module:Class`."""
    if not isinstance(given, Mapping) or not isinstance(kind := given.get("kind"), str):
        raise InputError(f"{where}: needs a kind, as in {{kind: {next(iter(kinds))}}}")
    if kind not in kinds and ":" not in kind:
        raise InputError(f"{where}.kind: unknown kind '{kind}'; {suggest(kind, kinds)}")
    try:
        schema = resolve_name(kinds.get(kind, kind))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{where}.kind: cannot import '{kind}' ({error}); install its package") from None
    if not (isinstance(schema, type) and issubclass(schema, base)):
        raise InputError(f"{where}.kind: '{kind}' must be a subclass of {base.__module__}.{base.__name__}")
    return parse(schema, given, where)
