"""One Sentence Transformers embedding of the words that ended in the last `window` seconds."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from boldcast.errors import InputError
from boldcast.features.extractor import Clips
from boldcast.features.extractors.pretrained import HubModel, ModelName, transformer_cost
from boldcast.features.extractors.text_model import TOKENS_A_SECOND
from boldcast.features.networks import hub
from boldcast.features.networks.process_state import quiet_transformers
from boldcast.features.networks.tokens import readable
from boldcast.features.series import Rows, Steps
from boldcast.store.facts import Facts

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.sentence_models import SentenceModel

LARGE_MODEL = {"hidden_size": 1024, "num_hidden_layers": 24}  # assumed of one that does not state its size


class Sentence(HubModel):
    """The sentence embedding of the latest words at each step. A window with no words gives no row."""

    model: ModelName = "sentence-transformers/all-MiniLM-L6-v2"
    window: float = Field(
        10.0, gt=0, le=3600, description="The words that ended in this many seconds before the step's end are embedded."
    )

    reads = "words"

    @property
    def look_back(self) -> float:
        return self.window

    def pinned(self, folder: Path, facts: Facts) -> Self:
        found = super().pinned(folder, facts)
        if not hub.has_file(found.model, found.revision, "modules.json"):
            raise InputError(f"model: '{self.model}' does not say how to pool; choose a Sentence Transformers model")
        return found

    def cost(self, source: Path, steps: Steps) -> float:
        config = (
            hub.settings(self.model, self.revision, "config.json")
            if hub.has_file(self.model, self.revision, "config.json")
            else {}
        )
        width, blocks = (config.get(key, size) for key, size in LARGE_MODEL.items())
        return super().cost(source, steps) + transformer_cost(len(steps) * self.window * TOKENS_A_SECOND, width, blocks)

    def network_identity(self) -> list[Any]:
        return ["sentence"]

    @quiet_transformers()
    def load(self, device: torch.device) -> SentenceModel:
        from boldcast.features.networks.sentence_models import SentenceModel

        return SentenceModel(self.model, self.weights_folder(), device, self.precision)

    @quiet_transformers()
    def compute_many(self, model: SentenceModel, clips: Clips) -> list[Rows]:
        transcripts = {clip: readable(model.tokenizer, clip) for clip in {clip for clip, _ in clips}}
        texts = [transcripts[clip].between(steps.ends - self.window, steps.ends) for clip, steps in clips]
        distinct = sorted({text for of_shard in texts for text in of_shard if text})
        if not distinct:
            return [Rows.join([])] * len(clips)
        vectors = model.embed(distinct)
        place = {text: index for index, text in enumerate(distinct)}
        return [
            steps.rows(vectors[[place.get(text, 0) for text in of_shard]], np.array(of_shard) != "")
            for of_shard, (_, steps) in zip(texts, clips, strict=True)
        ]
