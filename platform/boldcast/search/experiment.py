"""The trials of one search. Each depends only on those a fixed number before it, so timing cannot change a result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from boldcast.errors import InputError, WorkFailed
from boldcast.fitting.fitter import fittings
from boldcast.search.draft import Draft, Setting
from boldcast.search.planner import Planner
from boldcast.search.sampler import OrderedSampler
from boldcast.search.space import Search
from boldcast.search.trial import Trial, TrialResult, bars_from
from boldcast.search.values import value_text
from boldcast.store.keys import key_of
from boldcast.work import Failure


class Searcher(Protocol):
    """An Optuna study with an experiment's sampler, kept either in the calling process or by Ray Tune."""

    def ask(self, number: int) -> Mapping[str, Any]:
        """The parameters of the next trial."""

    def tell(self, number: int, loss: float | None, losses: Sequence[float]) -> None:
        """How a trial ended. Only a complete one has a `loss`; the others rank by how far their `losses` got."""


@dataclass(eq=False)
class Experiment:
    """One model's search, in the folds of one planner. Resuming replays it, with the results that the store has."""

    search: Search
    draft: Draft
    planner: Planner
    name: str  # for messages
    on_result: Callable[[Experiment], None]
    settings: dict[int, Setting] = field(default_factory=dict)  # these three are by the trial's number
    keys: dict[int, str] = field(default_factory=dict)
    results: dict[int, TrialResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sampler = OrderedSampler(self.search)

    @property
    def trials_left(self) -> int:
        """How many trials have no result yet."""
        return self.search.trials - len(self.results)

    def start(self, searcher: Searcher) -> None:
        """Begin at the first trial, with a searcher that knows nothing yet. Ended trials keep their results."""
        self._searcher, self._asked, self._told = searcher, 0, set[int]()

    def next_trial(self) -> Trial | None:
        """The next trial that has to be run. None if there is none, or if it must wait for an earlier one's result."""
        while (number := self._asked) < self.search.trials and self._told.issuperset(self._learns_from(number)):
            self.settings[number] = self.sampler.setting(self._searcher.ask(number))
            self._asked += 1
            if number in self.results:
                self._tell(number)
            elif trial := self._plan(number):
                if not (stored := trial.stored_result()):
                    return trial
                self._record(number, stored)
        return None

    def finish(self, trial: Trial, result: TrialResult) -> None:
        """Take the result of a trial that `next_trial` gave."""
        trial.store_result(result)
        self._record(trial.number, result)

    def labels(self, number: int) -> dict[str, str]:
        """A trial's setting, as it would be written in a job file."""
        return {".".join(key): value_text(value) for key, value in self.settings[number].items()}

    @property
    def best(self) -> int:
        """The number of the best trial, or of the earliest of equals."""
        losses = [(self.search.sign * each.score, n) for n, each in self.results.items() if each.score is not None]
        if not losses:
            raise WorkFailed(f"every trial of {self.name} failed; the first: {self.results[0].failure}")
        return min(losses)[1]

    def _learns_from(self, number: int) -> range:
        return range(number + 1 - self.search.options.parallel)

    def _plan(self, number: int) -> Trial | None:
        options = self.search.options
        try:
            fits = self.planner.fits(self.draft.alone(self.search.model).having(self.settings[number]))
        except InputError as error:  # values that are valid apart need not be so together
            self.keys[number] = key_of(str(error), self.labels(number))
            self._record(number, TrialResult("failed", failure=Failure("", error.problems[0])))
            return None
        earlier = [self.results[each] for each in self._learns_from(number) if options.stop_early]
        trial = Trial(number, fittings(fits), self.search.metric, bars_from(earlier, options.grace))
        self.keys[number] = trial.key
        return trial

    def _record(self, number: int, result: TrialResult) -> None:
        self.results[number] = result
        self._tell(number)
        self.on_result(self)

    def _tell(self, number: int) -> None:
        result = self.results[number]
        self._searcher.tell(number, None if result.score is None else self.search.sign * result.score, result.losses)
        self._told.add(number)


def waves(
    draft: Draft, searches: Sequence[Search], planners: Sequence[Planner], on_result: Callable[[Experiment], None]
) -> Iterator[list[Experiment]]:
    """A job's experiments, in lists that can run at once. Each list must have ended before the next is taken.

    A search that chooses a key of a feature or of the BOLD ends its list, since the later ones take on its choice.
    """
    drafts, wave = dict.fromkeys(planners, draft), list[Experiment]()
    for search in searches:
        for planner in planners:
            name = search.model + (f" in fold {planner.folds[0]}" if len(planners) > 1 else "")
            wave.append(Experiment(search, drafts[planner], planner, name, on_result))
        if search.shared_keys or search is searches[-1]:
            yield wave
            drafts = {each.planner: each.draft.having(chosen([each])) for each in wave if each.search is search}
            wave = []


def chosen(experiments: Sequence[Experiment]) -> Setting:
    """The best setting of each experiment, as one."""
    return {key: value for each in experiments for key, value in each.settings[each.best].items()}


def best_draft(draft: Draft, experiments: Sequence[Experiment]) -> Draft:
    """The job with the chosen settings, given for each fold if each chose for itself."""
    planners = dict.fromkeys(each.planner for each in experiments)
    settings = [chosen([each for each in experiments if each.planner is planner]) for planner in planners]
    return draft.by_fold(settings) if len(settings) > 1 else draft.having(settings[0])
