"""The built-in kinds of model."""

from typing import Any

from boldcast.models.model import Model
from boldcast.options import parse_kind

KINDS = {
    "encoder": "boldcast.models.encoders.adaptive.model:AdaptiveRidge",
    "ridge": "boldcast.models.encoders.ridge:Ridge",
    "temporal": "boldcast.models.encoders.temporal:Temporal",
    "transformer": "boldcast.models.encoders.transformer:Transformer",
    "attention": "boldcast.models.encoders.attention:Attention",
    "fusion": "boldcast.models.encoders.fusion:Fusion",
    "mlp": "boldcast.models.encoders.mlp:Mlp",
    "lstm": "boldcast.models.encoders.recurrent:Lstm",
    "bilstm": "boldcast.models.encoders.recurrent:BiLstm",
    "conv_lstm": "boldcast.models.encoders.recurrent:ConvLstm",
    "ensemble": "boldcast.models.ensemble:Ensemble",
    "decoder": "boldcast.models.decoders.inverted:InvertedEncoder",
    "noema": "boldcast.models.decoders.noema:Noema",
    "context_mlp": "boldcast.models.decoders.context_mlp:ContextMlp",
    "mindeye_mlp": "boldcast.models.decoders.mindeye_mlp:MindEyeMlp",
    "ridge_decoder": "boldcast.models.decoders.ridge_decoder:RidgeDecoder",
}


def parse_model(given: Any, where: str) -> Model:
    """Build the model that a job file's mapping describes. `where` is its dotted key, for messages."""
    return parse_kind(Model, KINDS, given, where)
