"""Fitting the shared head to everyone, and each subject's as a blend of that and a fit to their own rows."""

import numpy as np
import torch

from boldcast.models.encoders.adaptive.rows import TrainingRows
from boldcast.models.encoders.encoder import SubjectHeads
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.shared_ridge import SharedRidge, Weights
from boldcast.models.solvers.whitening import Whitening


def fit_heads(heads: SubjectHeads, rows: TrainingRows, whitening: Whitening, design: Design) -> None:
    """Fit the heads on the whitened `design`, whose columns are centred."""
    data, device = rows.data, design.slots.device
    masks = [[data.select(fold.held), data.select(fold.rest)] for fold in data.partition.inner_folds]
    folds, subjects = torch.from_numpy(np.array(masks)).to(device), torch.from_numpy(data.subjects).to(device)

    def outputs(targets: slice, subject: int | None) -> torch.Tensor:
        return whitening.outputs(rows.bold(targets, subject), slice(None) if subject is None else subjects == subject)

    def fill(head: torch.Tensor, solver: SharedRidge, subject: int | None) -> Weights:
        """Fill a (targets, columns) head, and return the weights of the sampled targets."""
        sampled = solver.solve(outputs(rows.sample, subject), by_fold=heads.own is not None)
        for targets in rows.blocks:
            head[targets] = (sampled if targets == rows.sample else solver.solve(outputs(targets, subject))).whole
        return sampled

    heads.shared.bias.zero_()
    group = fill(heads.shared.weight, SharedRidge(design, list(folds)), None)
    if heads.own is None:
        return
    solver, moments, fitted = None, np.zeros((3, 3)), []
    for subject in subjects.unique().tolist():
        own_design, own_folds = design.rows(subjects == subject), folds[..., subjects == subject]
        if not (usable := own_folds.any(2).all(1)).any():  # too little to choose a penalty by
            continue
        if not (solver and solver.has_rows(own_design, list(own_folds[usable]))):
            del solver  # before the next takes as much memory
            solver = SharedRidge(own_design, list(own_folds[usable]))
        alone = fill(heads.own[subject].T, solver, subject)
        of_group = [weights for weights, is_usable in zip(group.by_fold, usable.tolist(), strict=True) if is_usable]
        measured = outputs(rows.sample, subject)
        held_out = torch.cat([measured[held] for held, _ in solver.folds])
        series = torch.stack([solver.predict_held_out(alone.by_fold), solver.predict_held_out(of_group), held_out])
        moments += torch.einsum("art,brt->rab", series, series).double().sum(0).cpu().numpy()
        fitted.append(subject)
    own_share, group_share = _blend(moments)
    for subject in fitted:
        heads.own[subject].mul_(own_share).add_(heads.shared.weight.T, alpha=group_share - 1)


def _blend(moments: np.ndarray) -> tuple[float, float]:
    """Return the shares of two predictions that best give a third series, from their (3, 3) products."""
    from scipy.optimize import nnls

    values, vectors = np.linalg.eigh(moments)
    root = (vectors * values.clip(0) ** 0.5).T
    own, group = nnls(root[:, :2], root[:, 2])[0]
    # Where nothing can be predicted both are zero, and a constant would hide that from the scores' tests.
    return (float(own), float(group)) if own + group > 0 else (0.5, 0.5)
