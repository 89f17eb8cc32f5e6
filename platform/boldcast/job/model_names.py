"""The names that a job's models are registered under."""

from dataclasses import dataclass

from boldcast.errors import Problems
from boldcast.job.inputs import Inputs
from boldcast.store.keys import file_name


@dataclass(frozen=True)
class ModelName:
    """The parts of a registered model's name."""

    job: str
    model: str
    subject: str | None  # None for the model of a group

    def __str__(self) -> str:
        return f"{self.job}-{self.model}-{'all' if self.subject is None else file_name(self.subject)}"


def model_names(inputs: Inputs) -> list[ModelName]:
    """Return every name that the job may register. Two that hyphens would make alike are refused."""
    job, problems = inputs.job, Problems()
    recorded = dict.fromkeys(run.subject for run in inputs.study.runs if run.bold)
    subjects: list[str | None] = [None] if job.split.by == "subject" else [*recorded]
    names: dict[str, ModelName] = {}
    for name in (ModelName(job.name, model, subject) for model in job.models for subject in subjects):
        if (first := names.setdefault(str(name), name)) != name:
            problems.append(
                f"{job.label}: models: '{first.model}' of subject {first.subject} and '{name.model}' of subject "
                f"{name.subject} would both be registered as {name}; rename one of the two models"
            )
    problems.raise_any()
    return list(names.values())
