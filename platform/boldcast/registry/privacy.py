"""Keeping the ids of other participants out of what a version holds and says."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boldcast.study.clock import Study


def personal_stimuli(study: Study) -> dict[str, str]:
    """Map each stimulus that only one participant had and that is named after them, such as a talk, to them."""
    audiences: dict[str, set[str]] = {}
    for run in study.runs:
        for at in run.placements:
            audiences.setdefault(at.stimulus, set()).add(run.subject)
    return {
        name: subject for name, (subject, *others) in sorted(audiences.items()) if not others and _names(name, subject)
    }


def _names(text: str, subject: str) -> bool:
    """Return whether the text names the subject. A bare number does not, as it is more likely the stimulus's own."""
    label = f"sub[-_]?{subject}" if subject.isdecimal() else re.escape(subject)
    return bool(re.search(rf"(?<![^\W_]){label}(?![^\W_])", text))


@dataclass(frozen=True)
class PrivacyFilter:
    """Removes the names of other participants from a version. With no `subject`, it removes everyone's."""

    subject: str | None
    personal: Mapping[str, str]  # as `personal_stimuli` gives them

    def subjects(self, names: Sequence[str]) -> list[str]:
        """Return those of the subjects that the version may name."""
        return [name for name in names if name == self.subject]

    def stimuli(self, names: Sequence[str]) -> list[str]:
        """Return the stimuli that are not named after another participant."""
        return [name for name in names if self.personal.get(name, self.subject) == self.subject]

    def study(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the study's options without those that could list other participants."""
        hidden = ("subjects", "stimuli", "exclude") if self.personal else ("subjects",)
        return {key: value for key, value in options.items() if key not in hidden}

    def split(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the split's options without the lists that could name other participants."""
        hides_names = options["by"] == "subject" or self.personal
        return {key: value for key, value in options.items() if not (hides_names and isinstance(value, list))}
