"""Choosing names by patterns, and putting them in order."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from boldcast.study.tables import plain


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    patterns = [plain(pattern) for pattern in patterns]
    return [name for name in names if any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)]


def natural_order(name: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
