"""A job as its user wrote it, with some keys changed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from boldcast.errors import Problems
from boldcast.job.changes import BASE
from boldcast.job.document import overridden, read_document, without_nulls
from boldcast.job.schema import Job, JobSource, Repeats, Sections, read_job
from boldcast.models.ensemble import Ensemble
from boldcast.store.buckets.path import as_path

Key = tuple[str, ...]  # in parts, since a name may hold a dot
Setting = Mapping[Key, Any]


@dataclass(frozen=True)
class Draft:
    """A job's document before it is validated, from which the job of each trial is made."""

    source: JobSource  # gives the job its default name, and the folder that its paths start from
    document: dict[str, Any]

    @staticmethod
    def of(source: JobSource, overrides: Iterable[str]) -> Draft:
        """Read a job file or mapping, and apply the overrides."""
        written = source if isinstance(source, Mapping) else read_document(as_path(source))
        document = without_nulls(overridden(written, overrides))
        return Draft(document if isinstance(source, Mapping) else source, document)

    @property
    def overrides(self) -> list[str]:
        """The overrides that turn the source into this draft, even if its file is edited while a search runs."""
        return [
            f"{section}={json.dumps(self.document.get(section), ensure_ascii=False, default=_plain)}"
            for section in {**Sections.model_fields, **self.document}
            if section != "search"
        ]

    def read(self) -> Job:
        """Return the validated job."""
        job = read_job(self.source, self.overrides, problems := Problems())
        problems.raise_any()
        return job

    def having(self, setting: Setting) -> Draft:
        """Return a draft with these keys set."""
        document = deepcopy(self.document)
        for key, value in sorted(setting.items(), key=lambda item: len(item[0])):
            section = document
            for depth, part in enumerate(key[:-1]):
                inner = section.get(part)
                if (key[0], depth) == ("models", 2) and inner is not None and not isinstance(inner, Mapping):
                    inner = dict.fromkeys(document["features"], inner)  # the others keep what was given for all
                section[part] = dict(inner) if isinstance(inner, Mapping) else {}
                section = section[part]
            section[key[-1]] = deepcopy(value)
        return replace(self, document=document)

    def by_fold(self, settings: Sequence[Setting]) -> Draft:
        """Return a draft with a setting for each fold. A feature's option goes to every model that uses it."""
        drafts = [self.having(setting) for setting in settings]
        entries: dict[Key, list[dict[str, Any]]] = {}
        for fold, (draft, setting) in enumerate(zip(drafts, settings, strict=True)):
            models = {name: entry.variations[BASE] for name, entry in draft.read().models.items()}
            for section, name, option, *_ in setting:
                users = [
                    user
                    for user, each in models.items()
                    if name in each.sources and not isinstance(each.model, Ensemble)
                ]
                for model in [name] if section == "models" else users:
                    own = entries.setdefault(("models", model, "by_fold"), [{} for _ in settings])[fold]
                    own[option if section == "models" else f"{name}.{option}"] = draft.document[section][name][option]
        return self.having(entries)

    def alone(self, model: str) -> Draft:
        """Return a draft with one seed and variation of this model, and nothing else to do."""
        entry = {key: value for key, value in self.document["models"][model].items() if key not in Repeats.model_fields}
        return self.having({("models",): {model: entry}, ("analyses",): [], ("distractors",): [], ("export",): None})


def _plain(value: Any) -> Any:
    """For what a job that is given as a mapping may hold: paths, ranges and numpy's values."""
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, range) else str(value)
