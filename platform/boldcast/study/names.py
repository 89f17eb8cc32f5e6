"""Choosing names by patterns, putting them in order, and pairing columns by them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from boldcast.errors import some
from boldcast.study.tables import plain


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the names that equal one of the patterns, or match it as a shell wildcard."""
    patterns = [plain(pattern) for pattern in patterns]
    return [name for name in names if any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)]


def natural_order(name: str) -> list[Any]:
    """Return a sort key that puts `run-2` before `run-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def comparable(names: Sequence[str]) -> list[str]:
    """Normalise names for comparison. Case is ignored unless it tells two apart, and a repeated name is numbered."""
    spelt = [plain(name).strip() for name in names]
    folded = [name.casefold() for name in spelt]
    seen: Counter[str] = Counter()
    found = []
    for name in folded if len(set(folded)) == len(set(spelt)) else spelt:
        found.append(f"{name}\0{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def order_of(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return the position in `names` of each `wanted` name, or None unless the two hold the same names."""
    position = {name: column for column, name in enumerate(comparable(names))}
    keys = comparable(wanted)
    return [position[key] for key in keys] if position.keys() == set(keys) else None


def only_count(names: Sequence[str]) -> bool:
    """Return whether the names only count up from 0 or 1, as V1, V2, V3 do. That is also true of no names."""
    matches = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    found = [(match[1], int(match[2]) - position) for position, match in enumerate(matches) if match]
    return not names or (len(found) == len(names) and len(set(found)) == 1 and found[0][1] in (0, 1))


def name_difference(names: Sequence[str], wanted: Sequence[str]) -> str:
    """Describe how `names` differs from `wanted`, as in `has face, and lacks faces`."""
    own, other = (dict(zip(comparable(each), each, strict=True)) for each in (names, wanted))
    extra, lacking = [own[key] for key in own if key not in other], [other[key] for key in other if key not in own]
    return ", and ".join(f"{verb} {some(found, 4)}" for verb, found in (("has", extra), ("lacks", lacking)) if found)
