"""Deciding which study a registered model belongs to. A job adds versions only to its own study's models."""

import json
from dataclasses import asdict
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from boldcast.errors import InputError, some
from boldcast.job.identity import StudyIdentity, StudyOutline, StudyRecord
from boldcast.job.model_names import ModelName, model_names
from boldcast.registry.catalogue import SUMMARY_TAG
from boldcast.registry.client import Client, every, ignoring, reading

STUDY_TAG = "boldcast.study"  # on the model and not its versions, so that it can follow a study that moves
MOST_FILES = 24


class Ownership:
    """The registered models whose names one job would use."""

    def __init__(self, client: Client, identity: StudyIdentity) -> None:
        self.client, self.identity, self.job = client, identity, identity.inputs.job
        self.names = {str(name): name for name in model_names(identity.inputs)}
        with reading(client):
            found = every(client.search_registered_models, f"name LIKE '{self.job.name}-%'", max_results=1000)
            self.models = {model.name: model for model in found if model.name in self.names}

    def require(self) -> None:
        """Raise `InputError` if any of these models belongs to another study or another job."""
        taken: dict[str, list[str]] = {}
        for name, model in sorted(self.models.items()):
            if owner := self._other_owner(self.names[name], model):
                taken.setdefault(owner, []).append(name)
        if taken:
            raise InputError(
                *(
                    f"{self.job.label}: name: the registry holds {some(names, 3)} for {owner}; give this job another "
                    "name, as with `--set name=NAME`, or delete those models in MLflow's pages"
                    for owner, names in taken.items()
                )
            )

    def claim(self, name: str) -> None:
        """Create the model if it is new, and bring its record of the study up to date."""
        record = json.dumps(asdict(self.identity.brief_record(self.names[name].subject, MOST_FILES)))
        if name not in self.models:
            with ignoring("RESOURCE_ALREADY_EXISTS"):
                self.models[name] = self.client.create_registered_model(name, {STUDY_TAG: record})
                return
            self.models[name] = self.client.get_registered_model(name)  # a job on another host was quicker
            self.require()
        if self.models[name].tags.get(STUDY_TAG) != record:
            with ignoring("PERMISSION_DENIED"):  # a colleague may run the same job, as long as it adds nothing
                self.client.set_registered_model_tag(name, STUDY_TAG, record)

    def _other_owner(self, name: ModelName, model: RegisteredModel) -> str | None:
        latest = max(model.latest_versions or [], key=lambda version: int(version.version), default=None)
        summary = _summary(latest)
        # Given the job and the subject, the rest of a name is the model's.
        if summary and (summary["job"], summary["subject"]) != (name.job, name.subject):
            return f"the job '{summary['job']}', whose model and subject happen to spell the same"
        if STUDY_TAG in model.tags:
            record = StudyRecord(**json.loads(model.tags[STUDY_TAG]))
            return None if self.identity.is_same(record) else f"a different study, at {record.root}"
        if not summary:
            return None
        data = summary["data"]
        stimuli = frozenset(data["train"]["stimuli"] + data["test"]["stimuli"])
        outline = StudyOutline(data["study"], summary["bold"], stimuli, summary["targets"])
        return None if self.identity.fits_outline(outline) else f"a different study, at {data['study']['root']}"


def _summary(version: ModelVersion | None) -> dict[str, Any]:
    """Return a version's summary. It is empty for a version from 0.1.0, which says nothing of its study."""
    return json.loads(version.tags.get(SUMMARY_TAG, "{}")) if version else {}
