"""The one training loop: AdamW, mixed precision, weight averaging, early stopping and checkpoints."""

import math
import time
import zipfile
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal, Protocol

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from boldcast import storage
from boldcast.devices import fast_dtype
from boldcast.errors import WorkFailed
from boldcast.models.model import Model, Session
from boldcast.models.team import Team

CHECKPOINT_EVERY = 10.0  # seconds; an epoch of a small fit takes less time than saving it
MIXED_PRECISION_FROM = 2_000_000  # weights; on a processor, casting costs a smaller network more than it saves


class Objective(Protocol):
    def batches(self) -> Sequence[torch.Tensor]:
        """One epoch, in a fresh random order."""

    def loss(self, network: nn.Module, batch: torch.Tensor, team: Team) -> torch.Tensor:
        """From this worker's share. Its mean over the team, and that of its gradient, are the whole batch's."""

    def validate(self, network: nn.Module) -> float:
        """Lower is better."""


class Trained(Model):
    """A model that is fitted by gradient descent."""

    epochs: PositiveInt = 200
    patience: PositiveInt = 10  # epochs without a better validation score
    batch: PositiveInt | None = None  # rows
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    averaging: float = Field(0.0, ge=0, le=100)  # epochs over which the weights that are kept are a moving average
    precision: Literal["auto", "float32"] = "auto"

    def train(self, network: nn.Module, objective: Objective, session: Session) -> None:
        """Leave `network` at its best epoch, carrying on from the session's checkpoint if there is one."""
        loop = _Loop(self, network, objective, session)
        loop.restore()
        saved_at = time.monotonic()
        while len(session.curve) < self.epochs and loop.epochs_since_best < self.patience:
            if session.watcher:
                session.watcher(session.curve)
            loop.run_epoch()
            if session.team.leads and time.monotonic() - saved_at >= CHECKPOINT_EVERY:
                loop.save()
                saved_at = time.monotonic()
        network.load_state_dict(loop.best)
        network.eval().zero_grad()


class _Loop:
    def __init__(self, options: Trained, network: nn.Module, objective: Objective, session: Session) -> None:
        assert options.learning_rate
        self.options, self.network, self.objective, self.session = options, network, objective, session
        device, weights = session.device, list(network.parameters())
        is_large = device.type == "cuda" or sum(weight.numel() for weight in weights) >= MIXED_PRECISION_FROM
        dtype = fast_dtype(device) if options.precision == "auto" and is_large else torch.float32
        self.autocast = torch.autocast(device.type, dtype, dtype != torch.float32)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.optimizer = torch.optim.AdamW(
            weights, options.learning_rate, options.betas, weight_decay=options.weight_decay, fused=True
        )
        self.kept = deepcopy(network) if options.averaging else network
        self.best: dict[str, torch.Tensor] = {}

    @property
    def epochs_since_best(self) -> int:
        scores = [epoch["validation"] for epoch in self.session.curve]
        return len(scores) - 1 - scores.index(min(scores)) if scores else 0

    def run_epoch(self) -> None:
        session, team = self.session, self.session.team
        seed = session.seed * 100_003 + len(session.curve)  # so that a resumed fit repeats an unbroken one
        torch.manual_seed(seed)
        batches = self.objective.batches()
        torch.manual_seed(seed + (1 + team.rank) * 2**40)  # workers share the batches, but not their dropout
        self.network.train()
        loss = team.mean(torch.stack([self._step(batch, len(batches)) for batch in batches]).mean())
        scores = {"loss": _finite(float(loss), session)}
        with torch.no_grad(), self.autocast:
            validation = loss.new_tensor(self.objective.validate(self.kept.eval()))
        scores["validation"] = _finite(float(team.mean(validation)), session)
        session.curve.append(scores)
        if self.epochs_since_best == 0:
            self.best = {name: value.clone() for name, value in self.kept.state_dict().items()}

    def _step(self, batch: torch.Tensor, steps_per_epoch: int) -> torch.Tensor:
        with self.autocast:
            loss = self.objective.loss(self.network, batch, self.session.team)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.session.team.average_gradients(self.network)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.options.averaging:
            with torch.no_grad():
                share = min(1.0, 1 / (self.options.averaging * steps_per_epoch))
                for average, weight in zip(self.kept.parameters(), self.network.parameters(), strict=True):
                    average.lerp_(weight, share)
                for copy, buffer in zip(self.kept.buffers(), self.network.buffers(), strict=True):
                    copy.copy_(buffer)
        return loss.detach()

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "kept": self.kept, "optimizer": self.optimizer, "scaler": self.scaler}

    def save(self) -> None:
        if self.session.checkpoint:
            states = {name: part.state_dict() for name, part in self._parts().items()}
            with storage.atomic(self.session.checkpoint) as scratch, scratch.open("wb") as file:
                torch.save(states | {"best": self.best, "curve": self.session.curve}, file)

    def restore(self) -> None:
        if self.session.checkpoint and zipfile.is_zipfile(self.session.checkpoint):  # there, and not cut short
            saved = torch.load(self.session.checkpoint, self.session.device, weights_only=True)
            self.best, self.session.curve[:] = saved["best"], saved["curve"]
            for name, part in self._parts().items():
                part.load_state_dict(saved[name])


def _finite(score: float, session: Session) -> float:
    if not math.isfinite(score):
        raise WorkFailed(f"training diverged in epoch {len(session.curve) + 1}; lower learning_rate")
    return score
