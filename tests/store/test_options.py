"""An option that is added changes no key until it is used."""

import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
from pydantic import create_model

from boldcast.features import kinds as feature_kinds
from boldcast.models import kinds as model_kinds
from boldcast.study.recipe import BoldRecipe

KINDS = {kind: resolve_name(name) for kind, name in (feature_kinds.KINDS | model_kinds.KINDS).items()}
KINDS["bold"] = BoldRecipe
# What each kind puts in a key at its defaults, and the defaults that it leaves out.
RECORDED = json.loads(Path(__file__).with_name("default_options.json").read_text())


def at_defaults(kind, options, **given):
    required = {"kind": kind, "path": "x.npy", "members": ["m"]}
    return options(**{name: value for name, value in required.items() if name in options.model_fields}, **given)


@pytest.mark.parametrize("kind", KINDS)
def test_the_keys_of_default_options_stay_as_they_were_released(kind):
    """For a new option or kind, add its defaults to the record. For a changed default, see `keyed_options.py`."""
    options = at_defaults(kind, KINDS[kind])
    left_out = options.model_dump(mode="json", exclude=set(options.keyed()))
    assert {"keyed": options.keyed(), "left_out": left_out} == RECORDED[kind]


@pytest.mark.parametrize("kind", ["word_rate", "causal_lm", "ridge", "noema", "bold"])
def test_a_later_option_enters_a_key_only_when_it_is_not_at_its_default(kind):
    later = create_model("Later", __base__=KINDS[kind], __module__=KINDS[kind].__module__, smoothing=(float, 0.5))
    before = at_defaults(kind, KINDS[kind]).keyed()
    assert at_defaults(kind, later).keyed() == at_defaults(kind, later, smoothing=0.5).keyed() == before
    assert at_defaults(kind, later, smoothing=2).keyed() == before | {"smoothing": 2}

    users = create_model("Mine", __base__=later, __module__="lab", smoothing=(float, 2), own=(int, 1))
    assert at_defaults(kind, users).keyed() == before | {"smoothing": 2, "own": 1}
