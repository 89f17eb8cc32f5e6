"""Which column of a table that is already parcellated belongs to each label of an atlas."""

from collections.abc import Mapping, Sequence

import numpy as np

from boldcast.errors import InputError, some
from boldcast.study.brain.atlases import Atlas
from boldcast.study.names import comparable, only_count


def columns_by_name(names: Sequence[str], whole: Atlas, chosen: Mapping[int, str]) -> dict[int, int] | None:
    """Return each label's column if the header has the atlas's names, its labels or the chosen names, or else None."""
    position = {name: column for column, name in enumerate(comparable(names))}
    needed = set(chosen) if chosen else set(_present(whole))
    for spelling in _spellings(whole, chosen):
        found = {label: position[name] for label, name in spelling.items() if name in position}
        if needed <= found.keys() and (chosen or len(found) == len(names)):
            return found
    return None


def parcel_columns(
    table: object, width: int, names: Sequence[str], whole: Atlas, chosen: Mapping[int, str], assume_same_space: bool
) -> dict[int, int]:
    """Return the column of each label that the table has. `names` is its header, and `chosen` is `bold.labels`.

    Columns pair by position only where there are no names to pair them by.
    """
    is_counted = only_count(names)
    # A header that counts from 0, or counts an atlas's labels across its gaps, is not a list of labels.
    is_position = is_counted and (not names or names[0] == "0" or width == len(_present(whole)))
    if not is_position and (found := columns_by_name(names, whole, chosen)):
        return found
    orders = [list(whole.names), _present(whole), list(range(1, max(whole.names) + 1)), list(chosen)]
    labels = next((order for order in orders if len(order) == width), None)
    if labels is None:
        raise InputError(
            f"{table} has {width} columns, but {whole.source} has {len(_present(whole))} labels; give the atlas that "
            "it was made with"
        )
    found = {label: column for column, label in enumerate(labels)}
    if not (is_counted or assume_same_space):
        _refuse_other_names(table, names, whole, chosen, found)
    return found


def _refuse_other_names(
    table: object, names: Sequence[str], whole: Atlas, chosen: Mapping[int, str], by_position: Mapping[int, int]
) -> None:
    """Refuse a header that contradicts the atlas. It may name the labels of an atlas that has no names of its own."""
    position = {name: column for column, name in enumerate(comparable(names))}
    is_misplaced = any(
        position.get(name, by_position.get(label)) != by_position.get(label)
        for spelling in _spellings(whole, chosen)
        for label, name in spelling.items()
    )
    has_own_names = not only_count([name for label, name in whole.table.items() if label in whole.names])
    if is_misplaced or has_own_names or all(name.isdigit() for name in names):
        known = [whole.table.get(label) or str(label) for label in _present(whole)]
        strange = [name for name in names if name not in known] or names
        raise InputError(
            f"{table} has the columns {some(strange, 3)}, but {whole.source} has the labels "
            f"{some([name for name in known if name not in names] or known, 3)}; give the atlas that it was made with, "
            "name the columns as that does, or, if they are its labels in order, set `bold.assume_same_space: true`"
        )


def _spellings(whole: Atlas, chosen: Mapping[int, str]) -> list[dict[int, str]]:
    """Return the ways in which a header may name the labels: by the atlas's names, by number, or as chosen."""
    own = {label: whole.table.get(label) or name for label, name in whole.names.items()}
    numbers = {label: str(label) for label in whole.names}
    spellings = own, numbers, own | {label: name for label, name in chosen.items() if name}
    return [dict(zip(each, comparable(list(each.values())), strict=True)) for each in spellings]


def _present(atlas: Atlas) -> list[int]:
    return np.unique(atlas.labels[atlas.labels > 0]).tolist()
