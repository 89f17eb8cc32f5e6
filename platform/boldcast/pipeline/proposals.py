"""Which setting to try next. That depends on the seed and the results given, and on nothing that is kept here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from boldcast.job.draft import Setting
from boldcast.job.search import Search
from boldcast.job.search_values import Choices, Range, Values
from boldcast.pipeline.trials import TrialResult

FEWEST_RANDOM_TRIALS = 4
MOST_RANDOM_TRIALS = 10

Point = tuple[Any, ...]  # for each key of the space, a range's value or a choice's index

optuna.logging.set_verbosity(optuna.logging.ERROR)


def propose(search: Search, tried: Sequence[Point], results: Sequence[TrialResult]) -> Point:
    """A point that is not among those `tried`, of which the first ones have `results`."""
    random = np.random.default_rng([search.options.seed, len(tried)])
    space = {str(n): _distribution(values) for n, values in enumerate(search.space.values())}
    random_trials = int(np.clip(search.trials // 4, FEWEST_RANDOM_TRIALS, MOST_RANDOM_TRIALS))
    sampler = optuna.samplers.TPESampler(seed=int(random.integers(2**32)), n_startup_trials=random_trials)
    study = optuna.create_study(sampler=sampler)
    for point, result in zip(tried, results, strict=False):
        study.add_trial(
            create_trial(params=dict(zip(space, point, strict=True)), distributions=space, **_told(search, result))
        )
    proposed = study.ask(space).params
    return _untried([proposed[name] for name in space], list(space.values()), set(tried), random)


def setting_at(search: Search, point: Point) -> Setting:
    return {
        key: values.values[at] if isinstance(values, Choices) else _rounded(at, values)
        for (key, values), at in zip(search.space.items(), point, strict=True)
    }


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


def _told(search: Search, result: TrialResult) -> Mapping[str, Any]:
    if result.score is not None:
        return {"value": search.sign * result.score}
    # Optuna ranks these below the complete ones, by how far they got.
    last = {len(result.losses): min(result.losses)} if result.losses else {}
    return {"state": TrialState.PRUNED, "intermediate_values": last}


def _untried(point: list[Any], space: list[Any], tried: set[Point], random: np.random.Generator) -> Point:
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
