"""Which setting to try next. That depends on the seed and on earlier results, and never on which trial ended first."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from boldcast.search.draft import Setting
from boldcast.search.space import Search
from boldcast.search.values import Choices, Range, Values

FEWEST_RANDOM_TRIALS = 4
MOST_RANDOM_TRIALS = 10


class OrderedSampler(BaseSampler):
    """Optuna's TPE, shown only the trials that are at least `parallel` before the new one. It repeats no setting.

    Its parameters are the search's keys by number, each with a range's value or a choice's index.
    """

    def __init__(self, search: Search) -> None:
        self.search = search
        self.space = {str(number): _distribution(values) for number, values in enumerate(search.space.values())}

    def setting(self, parameters: Mapping[str, Any]) -> Setting:
        """The job's values for these parameters."""
        return {
            key: values.values[at] if isinstance(values, Choices) else _rounded(at, values)
            for (key, values), at in zip(self.search.space.items(), self._point(parameters), strict=True)
        }

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.space

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Any) -> dict[str, Any]:
        options, earlier = self.search.options, study.get_trials(deepcopy=False)[: trial.number]
        random = np.random.default_rng([options.seed, trial.number])
        random_trials = int(np.clip(self.search.trials // 4, FEWEST_RANDOM_TRIALS, MOST_RANDOM_TRIALS))
        known = optuna.create_study(
            sampler=TPESampler(seed=int(random.integers(2**32)), n_startup_trials=random_trials)
        )
        known.add_trials(earlier[: max(0, trial.number + 1 - options.parallel)])
        proposed, tried = self._point(known.ask(self.space).params), {self._point(each.params) for each in earlier}
        return dict(zip(self.space, _untried(list(proposed), list(self.space.values()), tried, random), strict=True))

    def sample_independent(self, study: optuna.Study, trial: FrozenTrial, param_name: str, _: BaseDistribution) -> Any:
        raise AssertionError(f"{param_name} was sampled with the others")

    def _point(self, parameters: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(parameters[name] for name in self.space)


def _rounded(value: float, span: Range) -> float:
    """To the digits that are worth writing in a job file."""
    if span.integer:
        return value
    return min(
        max(round(value, 3 - math.floor(math.log10(value if span.log else span.high - span.low))), span.low), span.high
    )


def _distribution(values: Values) -> BaseDistribution:
    if isinstance(values, Choices):
        count = len(values.values)
        return IntDistribution(0, count - 1) if values.is_ordered else CategoricalDistribution(range(count))
    if values.integer:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _untried(point: list[Any], space: list[Any], tried: set[tuple], random: np.random.Generator) -> tuple:
    """Among few values the sampler often repeats itself. A random walk from there ends at an untried neighbour."""
    while tuple(point) in tried:
        values = space[axis := int(random.integers(len(space)))]
        if isinstance(values, CategoricalDistribution):
            point[axis] = int(random.integers(len(values.choices)))
        elif isinstance(values, IntDistribution):
            point[axis] = min(max(point[axis] + 2 * int(random.integers(2)) - 1, values.low), values.high)
        else:
            point[axis] = float(random.uniform(values.low, values.high))
    return tuple(point)
