"""The built-in kinds of model."""

from typing import Any

from boldcast.models.model import Model
from boldcast.options import parse_kind

KINDS = {
    "ridge": "boldcast.models.encoders.ridge:Ridge",
    "attention": "boldcast.models.encoders.attention:Attention",
    "noema": "boldcast.models.decoders.noema:Noema",
}


def parse_model(given: Any, where: str) -> Model:
    return parse_kind(Model, KINDS, given, where)
