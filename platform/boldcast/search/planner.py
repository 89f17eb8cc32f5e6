"""What a search's trials need: their fits, and the features and BOLD that those read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from cachetools import LRUCache

from boldcast.errors import InputError
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.plan import make_plan
from boldcast.models.model import Model
from boldcast.search.draft import Draft, Key, Setting
from boldcast.search.rows import SearchRows
from boldcast.search.space import Search
from boldcast.search.values import Choices, value_text
from boldcast.store.keys import key_of

MOST_VERSIONS = 200  # of one feature, or of the BOLD
KEPT_PREPARATIONS = 16
SHARE_FOR_ONE_CHOICE = 0.5  # of a fold's training rows; if fewer are tested by no fold, each fold chooses for itself


class Planner:
    """Turns a draft of one model into a trial's fits. The study is read once for each way of preparing it."""

    def __init__(self, models: Sequence[Model], folds: Sequence[int], read: Callable[[Draft], Inputs]) -> None:
        self.models, self.folds, self.read = models, folds, read
        self._prepared = LRUCache[str, tuple[Inputs, SearchRows]](KEPT_PREPARATIONS)

    def fits(self, draft: Draft) -> list[Fit]:
        """Return a trial's fits, one for each cohort that has enough rows."""
        job = draft.read()
        key = key_of([value_text(draft.document.get(section)) for section in ("bold", "features")])
        if key not in self._prepared:
            gathered = self.read(draft)
            self._prepared[key] = gathered, SearchRows(gathered, self.models, self.folds)
        inputs, rows = self._prepared[key]
        fits = rows.trial_fits(make_plan(replace(inputs, job=replace(inputs.job, models=job.models), notes=[])))
        if not fits or not all(map(_has_rows, fits)):
            raise InputError(
                f"{job.label}: search: too few rows are left to fit and score a trial on, apart from the test rows of "
                "every subject; test on less, name the same test stimuli for all, or lower `split.gap`"
            )
        return fits


def _has_rows(fit: Fit) -> bool:
    return fit.partition.train.sum() >= 2 and fit.model.can_choose_by(fit.partition)


def make_planners(
    draft: Draft, inputs: Inputs, searches: Sequence[Search], read: Callable[[Draft], Inputs]
) -> list[Planner]:
    """A planner for each set of folds that shares its choices. `read` gives the inputs of a draft."""
    models, folds = _scored_models(draft, searches), range(inputs.job.split.fold_count)
    planners = [Planner(models, folds, read)]
    if len(folds) > 1 and SearchRows(inputs, models, folds).share < SHARE_FOR_ONE_CHOICE:
        planners = [Planner(models, [fold], read) for fold in folds]
        common = ("kind", "subjects", *["features"] * ("partition" in inputs.job.analyses))
        for key in (key for search in searches for key in search.space):
            if key[0] == "bold" or len(key) < 3 or (key[0] == "models" and key[2] in common):
                raise InputError(
                    f"{inputs.job.label}: search.{'.'.join(key)}: this must be the same in all folds, and they leave "
                    "too few untested rows to choose it by; use `split.test`, or list folds that test less of the data"
                )
    for planner, search in product(planners, searches):
        planner.fits(draft.alone(search.model))  # refuses too few rows before any work
    return planners


def _scored_models(draft: Draft, searches: Sequence[Search]) -> list[Model]:
    """One for each way of grouping subjects that the final job may have, since each way has its own test rows."""
    drafts = [draft] + [
        draft.alone(search.model).having({key: value})
        for search in searches
        for key, values in search.space.items()
        if key[2:] == ("subjects",)
        for value in values.examples
    ]
    models = [
        each.model
        for job in map(Draft.read, drafts)
        for entry in job.models.values()
        for each in entry.variations.values()
    ]
    return list({model.subjects: model for model in models}.values())


def preparations(draft: Draft, searches: Sequence[Search]) -> list[Draft]:
    """Return a draft for each BOLD recipe that a trial may need, each with every version of the features."""
    search = replace(searches[0], space={key: values for each in searches for key, values in each.space.items()})
    draft, versions = draft.alone(search.model), dict[Key, Any]()
    for name in dict.fromkeys(key[1] for key in search.space if key[0] == "features"):
        for setting in _combinations(search, ("features", name)):
            versions["features", f"{name[:60]} as searched {len(versions) + 1}"] = draft.having(setting).document[
                "features"
            ][name]
    return [draft.having(versions).having(setting) for setting in _combinations(search, ("bold",))]


def _combinations(search: Search, prefix: Key) -> list[Setting]:
    part = replace(search, space={key: values for key, values in search.space.items() if key[: len(prefix)] == prefix})
    if part.size > MOST_VERSIONS:
        raise InputError(
            f"search: {'.'.join(prefix)} would be computed in over {MOST_VERSIONS} ways; give fewer values"
        )
    values = [
        each.values if isinstance(each, Choices) else range(int(each.low), int(each.high) + 1)
        for each in part.space.values()
    ]
    return [dict(zip(part.space, chosen, strict=True)) for chosen in product(*values)]
