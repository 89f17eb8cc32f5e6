"""The course of a search. A trial depends only on those a fixed number before it, so timing cannot change a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from boldcast import storage
from boldcast.errors import InputError, WorkFailed
from boldcast.job.draft import Draft, Setting
from boldcast.job.search import Search
from boldcast.job.search_plan import Planner
from boldcast.job.search_values import value_text
from boldcast.pipeline.proposals import Point, propose, setting_at
from boldcast.pipeline.samples import feature_width
from boldcast.pipeline.trials import Trial, TrialResult, bars_from

Assignment = tuple[Trial, Callable[[TrialResult], None]]  # and what takes its result


@dataclass(eq=False)
class Course:
    """Resuming replays it: a trial that has been run before is remembered by what it depends on."""

    search: Search
    draft: Draft
    planner: Planner
    name: str  # for messages
    points: list[Point] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    results: dict[int, TrialResult] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        return len(self.results) == self.search.trials

    def advance(self) -> tuple[int, Trial | None] | None:
        """The next trial's number, and the trial unless it has its result already. None while there is no next."""
        search, number = self.search, len(self.points)
        known = range(number + 1 - search.options.parallel)
        if number == search.trials or any(earlier not in self.results for earlier in known):
            return None
        results = [self.results[earlier] for earlier in known]
        self.points.append(propose(search, self.points, results))
        try:
            fits = self.planner.fits(self.draft.alone(search.model).having(self.setting(number)))
        except InputError as error:  # values that are valid apart need not be so together
            self.keys.append(storage.key_of(str(error), self.labels(number)))
            self.results[number] = TrialResult("failed", failure=error.problems[0])
            return number, None
        for name, entries in fits[0].entries.items() if number == 0 else ():
            feature_width(name, entries)  # a mistake here would otherwise fail every trial in turn
        trial = Trial(
            fits, search.metric, bars_from(results, search.options.grace) if search.options.stop_early else {}
        )
        self.keys.append(trial.key)
        if result := trial.remembered():
            self.results[number] = result
        return number, None if result else trial

    def setting(self, number: int) -> Setting:
        return setting_at(self.search, self.points[number])

    def labels(self, number: int) -> dict[str, str]:
        return {".".join(key): value_text(value) for key, value in self.setting(number).items()}

    @property
    def best(self) -> int:
        """The earliest of equals."""
        losses = [(self.search.sign * each.score, n) for n, each in self.results.items() if each.score is not None]
        if not losses:
            raise WorkFailed(f"every trial of {self.name} failed; the first: {self.results[0].failure}")
        return min(losses)[1]


class Agenda:
    """The searches of a job, for each planner's folds. One that chooses a shared key ends before the next starts."""

    def __init__(
        self, draft: Draft, searches: Sequence[Search], planners: Sequence[Planner], ended: Callable[[Course], None]
    ) -> None:
        self.draft, self.searches, self.ended = draft, searches, ended
        self.courses: dict[Planner, list[Course]] = {planner: [] for planner in planners}
        self._next: Assignment | None = None

    @property
    def is_over(self) -> bool:
        return all(
            len(own) == len(self.searches) and all(each.is_over for each in own) for own in self.courses.values()
        )

    @property
    def trials_left(self) -> int:
        ended = sum(len(course.results) for own in self.courses.values() for course in own)
        return len(self.courses) * sum(search.trials for search in self.searches) - ended

    @property
    def most_at_once(self) -> int:
        return len(self.courses) * sum(min(search.options.parallel, search.trials) for search in self.searches)

    @property
    def best(self) -> Draft:
        settings = [chosen(own) for own in self.courses.values()]
        return self.draft.by_fold(settings) if len(settings) > 1 else self.draft.having(settings[0])

    def has_work(self) -> bool:
        """Whether a trial can be run now. Remembered ones are passed over on the way."""
        for planner, courses in self.courses.items():
            for index, search in enumerate(self.searches):
                if self._next or any(each.search.shared_keys and not each.is_over for each in courses[:index]):
                    break
                if index == len(courses):
                    draft = self.draft.having(chosen([each for each in courses if each.search.shared_keys]))
                    where = f" in fold {planner.folds[0]}" if len(self.courses) > 1 else ""
                    courses.append(Course(search, draft, planner, search.model + where))
                self._next = self._advance(courses[index])
        return self._next is not None

    def peek(self) -> Trial | None:
        """The trial that `take` would give."""
        return self._next[0] if self.has_work() and self._next else None

    def take(self) -> Assignment | None:
        self.has_work()
        assignment, self._next = self._next, None
        return assignment

    def _advance(self, course: Course) -> Assignment | None:
        while step := course.advance():
            number, trial = step
            if trial:
                return trial, partial(self._finish, course, number)
            self.ended(course)
        return None

    def _finish(self, course: Course, number: int, result: TrialResult) -> None:
        course.results[number] = result
        self.ended(course)


def chosen(courses: Sequence[Course]) -> Setting:
    return {key: value for course in courses for key, value in course.setting(course.best).items()}
