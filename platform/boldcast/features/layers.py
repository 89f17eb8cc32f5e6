"""Features that differ only in their `layer` share one pass through their model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from boldcast.features.entries import Shard
from boldcast.features.extractors.pretrained import Pretrained
from boldcast.features.series import Rows


@dataclass(frozen=True)
class JointShard(Shard):
    """Shards that differ only in `layer`. One pass computes all the layers, and each part is written with its own."""

    parts: tuple[Shard, ...]

    @property
    def is_written(self) -> bool:
        return all(part.is_written for part in self.parts)

    def write(self, rows: Rows) -> None:
        columns = dict(zip(_layers(self), np.split(rows.vectors, np.cumsum(rows.widths)[:-1], axis=1), strict=False))
        for part in self.parts:
            vectors = np.hstack([columns[layer] for layer in _layers(part)]) if len(rows) else rows.vectors
            part.write(replace(rows, vectors=vectors))


def share_passes(shards: Iterable[Shard]) -> Iterator[Shard]:
    """Yield the shards, with those that differ only in `layer` joined into a `JointShard`."""
    groups: dict[tuple, list[Shard]] = {}
    for shard in shards:
        extractor = shard.extractor
        # A user's own class may mix its layers.
        if isinstance(extractor, Pretrained) and extractor.is_builtin and extractor.layer:
            groups.setdefault((shard.source, extractor.model_dump_json(exclude={"layer"})), []).append(shard)
        else:
            yield shard
    for group in groups.values():
        yield from _joined(group) if len({tuple(_layers(shard)) for shard in group}) > 1 else group


def _joined(group: list[Shard]) -> Iterator[JointShard]:
    layers = sorted({layer for shard in group for layer in _layers(shard)})
    extractor = group[0].extractor.model_copy(update={"layer": layers})
    together: dict[tuple, list[Shard]] = {}
    for shard in group:
        together.setdefault((shard.number, shard.steps), []).append(shard)
    for first, *others in together.values():
        parts = (first, *others)
        yield JointShard(extractor, first.source, first.number, first.steps, first.path, parts, repairs=first.repairs)


def _layers(shard: Shard) -> list[int]:
    return cast(Pretrained, shard.extractor).layer or []
