"""The base of features that are hidden states of a Hugging Face model."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field

from boldcast.errors import InputError
from boldcast.features.extractor import Clips, Extractor
from boldcast.features.networks import checkpoint, hub
from boldcast.features.networks.process_state import quiet_transformers
from boldcast.features.series import Rows, Steps
from boldcast.options import as_list
from boldcast.store.facts import Facts

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network

DEPTH_KEYS = ("encoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers")
WIDTH_KEYS = ("hidden_size", "d_model", "n_embd")
LOADERS = ("load", "build", "float32_parts")
TYPICAL_DEPTH = 12
OPERATIONS_A_SECOND = 4e11

ModelName = Annotated[str, Field(description="The model is given by its Hugging Face name or its folder.")]


def transformer_cost(positions: float, width: int, blocks: int) -> float:
    """Estimate a transformer's seconds, at two operations a position for each of a block's 12 × width² weights."""
    return positions * 24 * width**2 * max(1, blocks) / OPERATIONS_A_SECOND


@dataclass(frozen=True, eq=False)
class Example:
    """One input to a model. The output is averaged over each span, and a step's row is the mean of its spans.

    With `weights`, the row is their weighted sum, which is zero for a step that has none. A span can then enter several
    steps: `steps` and `weights` are both (spans, steps of one span). All of a feature's examples have them, or none do.
    """

    values: np.ndarray
    steps: np.ndarray  # each span's step, counted from the shard's first
    spans: np.ndarray = field(default_factory=lambda: np.array([[0.0, 1.0]]))  # as fractions of the input's length
    weights: np.ndarray | None = None


class HubModel(Extractor):
    """The base of features whose weights come from the Hugging Face hub or from a folder.

    A subclass implements `load`, from `weights_folder()`, and the rest as for any `Extractor`.
    """

    model: ModelName
    revision: str | None = Field(
        None, description="The model's revision on the hub. By default it stays at the one that was first downloaded."
    )
    precision: Literal["auto", "float32"] = Field(
        "auto",
        description="With `auto`, matrix products run in 16 bits where the device has them and the result is kept.",
    )

    def pinned(self, folder: Path, facts: Facts) -> Self:
        model, revision = hub.pin(self.model, self.revision, folder, facts)
        return self.model_copy(update={"model": model, "revision": revision})

    def fetch(self) -> int:
        return hub.weight_bytes(hub.download(self.model, self.revision))

    def weights_folder(self) -> Path:
        """Return the model's folder. Weights that `fetch` has not downloaded are downloaded now, with no display."""
        return hub.download(self.model, self.revision, quiet=True)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"model": None}  # the revision stands for it, wherever a folder is moved

    @property
    def weights_key(self) -> str:
        # A user's own way of loading may depend on any option.
        loaders = [getattr(type(self), name) for name in LOADERS if hasattr(self, name)]
        if not all(loader.__module__.startswith("boldcast.") for loader in loaders):
            return super().weights_key
        return json.dumps([self.model, self.revision, self.precision, *self.network_identity()])

    def network_identity(self) -> list[Any]:
        """Return what tells this feature's network from another that is made from the same weights."""
        return [self.model_dump_json()]

    def gpu_bytes(self) -> int:
        return checkpoint.gpu_bytes(self.weights_folder(), 4 if self.precision == "float32" else 2, self.blocks_run)

    @property
    def blocks_run(self) -> float:
        """How many of the model's blocks are run, or infinity for all."""
        return math.inf

    def notes(self, model: Any) -> Sequence[str]:
        return getattr(model, "notes", ())


class Pretrained(HubModel):
    """The base of features that are hidden states of a Hugging Face model. It loads, batches and pools.

    A subclass sets `reads` and a default `model`, and implements `examples`, `states` and, for video or audio,
    `request`. It implements `positions` so that its cost is known. It may override `build`, `check_model` and
    `float32_parts`.
    """

    layer: Annotated[list[int], BeforeValidator(as_list), Field(min_length=1)] | None = Field(
        None,
        description="The hidden state to take, counted from 0 for the embeddings. The states of a list are joined.",
    )

    default_depth: ClassVar[float] = 1.0  # the default layer, as a share of the blocks
    model_types: ClassVar[tuple[str, ...]] = ()  # empty accepts any

    def examples(self, network: Network, clip: Any, steps: Steps) -> Iterable[Example]:
        """Yield the model's inputs for these steps of a clip."""
        raise NotImplementedError

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        """Run a stack of the examples' values (examples, ...), and return (examples, positions, width) per layer."""
        raise NotImplementedError

    def build(self, folder: Path) -> torch.nn.Module:
        """Return the part of the model that is run, on the processor. `load_weights` leaves its weights unread."""
        from transformers import AutoModel

        from boldcast.features.networks.network import load_weights

        return load_weights(AutoModel, folder)

    def float32_parts(self, module: torch.nn.Module) -> list[torch.nn.Module]:
        """Return the parts of the built model that 16 bits would spoil."""
        return []

    @quiet_transformers()
    def load(self, device: torch.device) -> Network:
        from boldcast.features.networks.network import Network
        from boldcast.features.networks.precision import Precision

        folder, precision = self.weights_folder(), Precision.of(device, self.precision)
        build = partial(self.build, folder)
        network = Network(self.model, folder, build, precision, self.float32_parts, self.layer, self.depth)
        self.check_network(network)
        return network

    def check_network(self, network: Network) -> None:
        """Refuse a loaded model that proves unfit for this feature. It may have been loaded for another."""

    def network_identity(self) -> list[Any]:
        return [type(self).build.__qualname__, self.reads]

    @property
    def blocks_run(self) -> float:
        return max(self.layer) if self.layer and self.depth and max(self.layer) < self.depth else math.inf

    @quiet_transformers()
    def compute_many(self, model: Network, clips: Clips) -> list[Rows]:
        from boldcast.features.networks.batching import pool_examples

        model.select(self.layer)
        self.check_network(model)
        return pool_examples(self, model, clips)

    def pinned(self, folder: Path, facts: Facts) -> Self:
        found = super().pinned(folder, facts)
        found.check_model()
        if (depth := found.depth) is None:
            return found
        layers = self.layer or [max(1, round(self.default_depth * depth))]
        if not all(-depth - 1 <= layer <= depth for layer in layers):
            raise InputError(f"layer: '{self.model}' has {depth} blocks; choose from 0 to {depth}")
        return found.model_copy(update={"layer": [layer % (depth + 1) for layer in layers]})

    def positions(self, steps: Steps) -> float:
        """Return about how many tokens, patches or frames of sound the model is given for these steps."""
        return math.inf

    def cost(self, source: Path, steps: Steps) -> float:
        blocks = max(self.layer or [self.depth or TYPICAL_DEPTH])
        return super().cost(source, steps) + transformer_cost(self.positions(steps), self.hidden_size, blocks)

    def expected_width(self, source: Path, facts: Facts) -> int:
        return self.hidden_size * len(self.layer or [0])

    def check_model(self) -> None:
        """Refuse a model of the wrong type from its settings, before any weights are loaded."""
        model_type = self.settings("config.json").get("model_type")
        if self.model_types and model_type not in self.model_types:
            raise InputError(f"model: '{self.model}' is a {model_type} model; {self.kind} needs {self.model_types[0]}")

    def settings(self, *names: str) -> dict[str, Any]:
        """Return the contents of the first of these JSON files that the model has."""
        return hub.settings(self.model, self.revision, *names)

    @property
    def config(self) -> dict[str, Any]:
        """The configuration of the tower that reads this feature's track."""
        config = self.settings("config.json")
        tower = {"video": "vision_config", "audio": "encoder_config", "words": "text_config"}[self.reads or ""]
        config = config.get("thinker_config", config)
        return config.get(tower) or (self.reads == "audio" and config.get("audio_config")) or config

    @property
    def hidden_size(self) -> int:
        """The width of a block's state."""
        return next((self.config[key] for key in WIDTH_KEYS if key in self.config), 2048)

    @property
    def depth(self) -> int | None:
        """The number of blocks, or None for a model that is not one stack of them, such as a ResNet."""
        return (
            None
            if "depths" in self.config
            else next((self.config[key] for key in DEPTH_KEYS if key in self.config), None)
        )
