"""Adding versions. A version is created in one step, after all its files are in place, so none is ever half made."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from mlflow.entities import RunInfo
from mlflow.entities.model_registry import ModelVersion

from boldcast.features.networks import hub
from boldcast.fitting.result import FitResult, bundle_folder
from boldcast.inference.bundle import Bundle, read_description
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.model_names import ModelName
from boldcast.registry.catalogue import SUMMARY_TAG
from boldcast.registry.client import Client, every, ignoring
from boldcast.registry.flavour import write_mlmodel
from boldcast.registry.privacy import PrivacyFilter, personal_stimuli
from boldcast.registry.provenance import summarise
from boldcast.registry.versions import FILES_TAG, FIT_TAG, is_intact, local_folder
from boldcast.store.keys import digest, key_of

if TYPE_CHECKING:
    from boldcast.study.brain.geometry import Geometry

GEOMETRY_TAG = "boldcast.geometry"
CONTENTS_TAG = "boldcast.contents"
CONTENTS = "2"  # raise it when a version should hold something else of the same fit
FOLLOWS_TAG = "boldcast.follows"  # the version that was the latest when this one was found to be needed


@dataclass(frozen=True, eq=False)
class PendingVersion:
    """One subject's model from a fit, which should become the latest version of its registered model."""

    inputs: Inputs
    fit: Fit
    subject: str | None

    @property
    def name(self) -> str:
        """The name of the registered model."""
        return str(ModelName(self.inputs.job.name, self.fit.name, self.subject))

    @cached_property
    def geometry(self) -> Geometry | None:
        """Where the subject's targets lie in the brain, if that is known."""
        return self.inputs.geometry(self.subject or next(iter(self.fit.cohort.subjects)))

    @property
    def transcription(self) -> dict[str, Any]:
        """The study's transcriber and language, as the bundle stores them."""
        job = self.inputs.job
        assert job.study
        model = hub.local_folder(job.study.transcriber, job.folder) or job.study.transcriber
        return {"transcriber": str(model), "language": job.study.language}

    @cached_property
    def identity(self) -> dict[str, str]:
        """The tags that mark a version as holding this model."""
        place = {GEOMETRY_TAG: hashlib.sha256(self.geometry.index.tobytes()).hexdigest()[:24]} if self.geometry else {}
        return {FIT_TAG: self.fit.key, CONTENTS_TAG: key_of(CONTENTS, self.transcription)} | place

    def matches(self, version: ModelVersion) -> bool:
        """Return whether the version's tags say that it holds this model."""
        return self.identity.items() <= version.tags.items()

    def is_held_by(self, client: Client, version: ModelVersion | None) -> bool:
        """Return whether the version holds this model, and any files that it has on a local disk are intact."""
        if not (version and self.matches(version)):
            return False
        return not (folder := local_folder(client, version)) or is_intact(folder, version, client.facts)


class Registrar:
    """Reads the versions of one job's models, and adds new ones."""

    def __init__(self, client: Client, inputs: Inputs) -> None:
        self.client, self.job_name = client, inputs.job.name
        self.personal = personal_stimuli(inputs.study)
        self.loaded: dict[Fit, Bundle] = {}  # the last one, which the next subject's version may come from too
        self.versions: dict[str, list[ModelVersion]] = {}  # oldest first
        self.cortices: dict[tuple[str, str], np.ndarray | None] = {}
        self.refresh()

    def refresh(self) -> None:
        """Read the models' versions.

        MLflow has no lock, so jobs on two hosts, or a request that was sent twice, can add the same version twice.
        Whoever sees that removes the later one.
        """
        found = every(self.client.search_model_versions, f"name LIKE '{self.job_name}-%'")
        seen = set()
        self.versions = {}
        for version in sorted(found, key=lambda version: int(version.version)):
            origin = (version.name, *map(version.tags.get, (FIT_TAG, GEOMETRY_TAG, CONTENTS_TAG, FOLLOWS_TAG)))
            if not (FOLLOWS_TAG in version.tags and origin in seen and self._withdraw(version)):
                self.versions.setdefault(version.name, []).append(version)
            seen.add(origin)

    def latest(self, pending: PendingVersion) -> ModelVersion | None:
        """Return the latest version under this model's name, or None if there is none."""
        return self.versions[pending.name][-1] if pending.name in self.versions else None

    def number(self, pending: PendingVersion) -> int:
        """Return the number of the version that holds this model. Another job may have added a later one."""
        return max(int(version.version) for version in self.versions[pending.name] if pending.matches(version))

    def add(self, pending: PendingVersion, result: FitResult, run: RunInfo) -> None:
        """Store the model's files under `run` and add a version, or only restore the files of a damaged one.

        The registered model must exist already.
        """
        latest, cortex = self.latest(pending), self._cortex(pending)
        privacy = PrivacyFilter(pending.subject, self.personal)
        with self.client.store.scratch() as scratch:
            replace(self._bundle(pending.fit, privacy), cortex=cortex, **pending.transcription).save(scratch)
            write_mlmodel(scratch, pending.fit.decodes)
            description, files = read_description(scratch), {path.name: path for path in scratch.iterdir()}
            hashes = {name: digest(path) for name, path in sorted(files.items())}
            place = f"versions/{key_of(hashes)}"  # by content, so that no other version's files change
            for path in files.values():
                self.client.attach(run, path, place)
        if pending.is_held_by(self.client, latest):  # its files were damaged, and are now restored
            return
        summary = summarise(pending.inputs, pending.fit, result, description, privacy)
        summary["has_cortex"] = cortex is not None
        tags = {
            FOLLOWS_TAG: str(latest.version if latest else 0),
            FILES_TAG: json.dumps(hashes),
            SUMMARY_TAG: json.dumps(summary),
        }
        self.client.create_model_version(
            pending.name,
            f"{run.artifact_uri}/{place}",
            run.run_id,
            tags | pending.identity,
            description=_caption(summary),
        )

    def _bundle(self, fit: Fit, privacy: PrivacyFilter) -> Bundle:
        """The fit's bundle, without what belongs to other participants."""
        if fit not in self.loaded:
            self.loaded.clear()
            self.loaded[fit] = Bundle.load(bundle_folder(fit))
        bundle = self.loaded[fit].of_one_subject(privacy.subject)
        if bundle.candidates is None:
            return bundle
        shown = privacy.stimuli(bundle.candidates["stimulus"].unique().to_list())
        return replace(bundle, candidates=bundle.candidates.filter(pl.col("stimulus").is_in(shown)) if shown else None)

    def _cortex(self, pending: PendingVersion) -> np.ndarray | None:
        """Subjects in one atlas share the work of putting it on the cortex."""
        if not pending.geometry:
            return None
        if (key := (pending.identity[GEOMETRY_TAG], repr(pending.geometry.grid))) not in self.cortices:
            self.cortices[key] = pending.geometry.on_cortex()
        return self.cortices[key]

    def _withdraw(self, version: ModelVersion) -> bool:
        """Delete a duplicate version, unless it has an alias or this user may not. Returns whether it is gone."""
        with ignoring("PERMISSION_DENIED"):
            with ignoring("RESOURCE_DOES_NOT_EXIST"):
                if self.client.get_model_version(version.name, version.version).aliases:
                    return False
                self.client.delete_model_version(version.name, version.version)
            return True
        return False


def _caption(summary: Mapping[str, Any]) -> str:
    """For MLflow's pages."""
    scores = ", ".join(f"`{name}` {value:.4g}" for name, value in summary["scores"].items())
    return f"`{summary['kind']}` on {summary['targets']:,} targets: {scores or 'not scored'}"
