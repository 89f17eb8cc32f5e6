"""Any Hugging Face speech encoder, or a Sentence Transformers model that takes sound."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from boldcast.errors import InputError
from boldcast.features.extractor import Clips
from boldcast.features.extractors.pretrained import ModelName
from boldcast.features.extractors.sound_model import SoundModel
from boldcast.features.networks import hub
from boldcast.features.networks.process_state import quiet_transformers
from boldcast.features.series import Rows
from boldcast.store.facts import Facts

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network

PLAIN_ATTENTION = ("wav2vec2", "hubert", "data2vec-audio")


class AudioModel(SoundModel):
    """The states of a speech encoder, or the embedding of a Sentence Transformers sound model."""

    model: ModelName = "facebook/wav2vec2-base-960h"

    default_depth = 2 / 3  # a recogniser's last layers are close to letters

    @property
    def pools_itself(self) -> bool:
        """Whether it is a Sentence Transformers model, which gives one embedding of its whole input."""
        return hub.has_file(self.model, self.revision, "modules.json")

    def pinned(self, folder: Path, facts: Facts) -> Self:
        found = super().pinned(folder, facts)
        if not found.pools_itself:
            return found
        if self.layer or self.pool == "step":
            raise InputError(f"layer or pool: '{self.model}' gives one embedding of its whole input; remove the key")
        return found.model_copy(update={"layer": None, "window": self.window or "step"})

    def check_model(self) -> None:
        super().check_model()
        if self.config.get("model_type") == "whisper" and not self.pools_itself:
            raise InputError(f"model: use `kind: whisper` for '{self.model}'")

    def build(self, folder: Path) -> torch.nn.Module:
        model = super().build(folder)
        if self.config.get("model_type") in PLAIN_ATTENTION:
            # Softmax ignores the keys' bias, which in these models is large enough to swamp 16-bit scores.
            for name, weight in model.named_parameters():
                if name.endswith("k_proj.bias"):
                    weight.data = weight.new_zeros(weight.shape)
        # Parakeet and its kin wrap their encoder; in wav2vec 2, `encoder` is only the part after the convolutions.
        return model.get_submodule("encoder") if "encoder_config" in self.settings("config.json") else model

    def float32_parts(self, module: torch.nn.Module) -> list[torch.nn.Module]:
        if self.config.get("model_type") not in PLAIN_ATTENTION:
            return []
        blocks: Any = module.get_submodule("encoder.layers")
        return [blocks[-1].attention]  # its scores are in the hundreds even without the keys' bias

    def network_identity(self) -> list[Any]:
        return ["sentence"] if self.pools_itself else super().network_identity()

    @quiet_transformers()
    def load(self, device: torch.device) -> Any:
        if not self.pools_itself:
            return super().load(device)
        from boldcast.features.networks.sentence_models import SentenceModel

        return SentenceModel(self.model, self.weights_folder(), device, self.precision)

    @quiet_transformers()
    def compute_many(self, model: Any, clips: Clips) -> list[Rows]:
        if not self.pools_itself:
            return super().compute_many(model, clips)
        results = []
        for clip, steps in clips:
            sounds = [example.values for example in self.examples(model, clip, steps)]
            vectors: dict[int, np.ndarray] = {}
            for length in {len(sound) for sound in sounds}:  # padding would change some models' embeddings
                alike = {step: sound for step, sound in enumerate(sounds) if len(sound) == length}
                inputs = [{"array": sound, "sampling_rate": clip.rate_hz} for sound in alike.values()]
                vectors |= dict(zip(alike, model.embed(inputs), strict=True))
            results.append(steps.rows(np.stack([vectors[step] for step in range(len(steps))])))
        return results

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        inputs = network.sound_processor(list(batch.numpy()), sampling_rate=self.rate_hz, return_tensors="pt")
        if "attention_mask" in inputs and inputs["attention_mask"].all():
            del inputs["attention_mask"]
        return network(**{name: network.upload(values) for name, values in inputs.items()})
