"""The one training loop: AdamW, mixed precision, early stopping and checkpoints."""

import math
import time
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from boldcast import storage
from boldcast.devices import fast_dtype
from boldcast.errors import WorkFailed
from boldcast.models.model import Model, Session

CHECKPOINT_EVERY = 10.0  # seconds; an epoch of a small fit takes less time than saving it


class Objective(Protocol):
    def batches(self) -> Sequence[torch.Tensor]:
        """One epoch, in a fresh random order."""

    def loss(self, network: nn.Module, batch: torch.Tensor) -> torch.Tensor: ...

    def validate(self, network: nn.Module) -> float:
        """Lower is better."""


class Trained(Model):
    """A model that is fitted by gradient descent."""

    epochs: PositiveInt = 200
    patience: PositiveInt = 10  # epochs without a better validation score
    batch: PositiveInt | None = None  # rows
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    precision: Literal["auto", "float32"] = "auto"

    def train(self, network: nn.Module, objective: Objective, session: Session) -> None:
        """Leave `network` at its best epoch, carrying on from the session's checkpoint if there is one."""
        dtype = fast_dtype(session.device) if self.precision == "auto" else torch.float32
        autocast = torch.autocast(session.device.type, dtype, dtype != torch.float32)
        scaler = torch.amp.GradScaler(session.device.type, enabled=dtype == torch.float16)
        optimizer = torch.optim.AdamW(
            network.parameters(), self.learning_rate, self.betas, weight_decay=self.weight_decay, fused=True
        )
        parts: dict[str, Any] = {"network": network, "optimizer": optimizer, "scaler": scaler}
        best: dict[str, torch.Tensor] = {}
        if session.checkpoint and session.checkpoint.exists():
            saved = torch.load(session.checkpoint, session.device, weights_only=True)
            best, session.curve = saved["best"], saved["curve"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        saved_at = time.monotonic()

        while len(session.curve) < self.epochs and _epochs_since_best(session.curve) < self.patience:
            torch.manual_seed(
                session.seed * 100_003 + len(session.curve)
            )  # so that a resumed fit repeats an unbroken one
            network.train()
            losses = []
            for batch in objective.batches():
                with autocast:
                    loss = objective.loss(network, batch)
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                losses.append(loss.detach())
            scores = {"loss": float(torch.stack(losses).mean())}
            _refuse_divergence(scores["loss"], session)
            with torch.no_grad(), autocast:
                scores["validation"] = objective.validate(network.eval())
            _refuse_divergence(scores["validation"], session)
            session.curve.append(scores)
            if _epochs_since_best(session.curve) == 0:
                best = {name: value.clone() for name, value in network.state_dict().items()}
            if session.checkpoint and time.monotonic() - saved_at >= CHECKPOINT_EVERY:
                with storage.atomic(session.checkpoint) as scratch, scratch.open("wb") as file:
                    states = {name: part.state_dict() for name, part in parts.items()}
                    torch.save(states | {"best": best, "curve": session.curve}, file)
                saved_at = time.monotonic()
        network.load_state_dict(best)
        network.eval()


def _epochs_since_best(curve: list[dict[str, float]]) -> int:
    scores = [epoch["validation"] for epoch in curve]
    return len(scores) - 1 - scores.index(min(scores)) if scores else 0


def _refuse_divergence(score: float, session: Session) -> None:
    if not math.isfinite(score):
        raise WorkFailed(f"training diverged in epoch {len(session.curve) + 1}; lower learning_rate")
