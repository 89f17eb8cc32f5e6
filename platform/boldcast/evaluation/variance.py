"""Dividing what a model explains among its features, by the scores of models that lack some of them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

MOST_FOR_EVERY_OVERLAP = 3  # features; beyond that, the subsets are too many to fit and their overlaps to read

Subset = frozenset[str]


def needed_subsets(features: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the subsets of the features that must be fitted, besides the whole set."""
    count = len(features)
    sizes = range(count - 1, 0, -1) if count <= MOST_FOR_EVERY_OVERLAP else [count - 1]
    return [subset for size in sizes for subset in combinations(features, size)]


def variance_parts(features: Sequence[str], r: Mapping[Subset, np.ndarray]) -> dict[str, np.ndarray]:
    """Divide the whole model's signed r² into (targets,) parts, from each subset's test r. A part can be negative."""
    whole = frozenset(features)
    explained = {subset: values * np.abs(values) for subset, values in r.items()}

    def lost_without(dropped: Sequence[str]) -> np.ndarray:
        return explained[whole] - explained.get(whole.difference(dropped), 0)

    parts = {f"unique: {feature}": lost_without([feature]) for feature in features}
    if len(features) > MOST_FOR_EVERY_OVERLAP:
        return parts | {"shared": explained[whole] - sum(parts.values())}
    for count in range(2, len(features) + 1):
        for sharing in combinations(features, count):
            terms = [
                (-1) ** (count - size) * lost_without(dropped)
                for size in range(1, count + 1)
                for dropped in combinations(sharing, size)
            ]
            parts["shared: " + " + ".join(sharing)] = np.sum(terms, axis=0)
    return parts
