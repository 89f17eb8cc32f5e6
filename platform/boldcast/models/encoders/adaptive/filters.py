"""Learning the filters over time, and which of their outputs are worth a weight."""

import numpy as np
import torch

from boldcast.devices import product
from boldcast.models.encoders.adaptive.network import FILTERS, FilterBank, filtered
from boldcast.models.encoders.adaptive.rows import TrainingRows
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.response_prior import ResponsePrior, TimeBasis
from boldcast.models.solvers.whitening import Whitening

PILOT_SHARE = 0.6  # of the columns of the final regression
DEVIATIONS = 1024  # about so many outputs of the pilot are of single subjects
FEWEST_COMPONENTS, MOST_PILOT_COMPONENTS = 8, 40  # of each band
RANKING_STRETCHES = 6


def learn_filters(network: FilterBank, rows: TrainingRows, basis: TimeBasis) -> Whitening:
    """Set the filters from a pilot regression on each band's leading components. Return its residuals' whitening."""
    bands, slots, functions = network.bands, rows.timeline.slots, rows.timeline.values.new_tensor(basis.filters)
    columns = PILOT_SHARE * len(network.columns) / (len(functions) * len(bands.widths))
    count = int(np.clip(columns, FEWEST_COMPONENTS, MOST_PILOT_COMPONENTS))
    sampled = bands(rows.some_features()).split(bands.widths, dim=1)
    axes = [torch.linalg.eigh((band.T @ band).double())[1][:, -count:].to(band) for band in sampled]
    leading = torch.block_diag(*axes)
    values, _ = rows.centred(lambda stretch: filtered(product(bands(stretch), leading), functions))
    bold = rows.bold(rows.sample)
    # The evidence takes its outputs to be independent, and would count correlated targets' noise many times.
    bold = product(bold, torch.linalg.eigh(product(bold.T, bold).double())[1].to(bold))
    whitening = Whitening.of(rows.clock, bold)
    design = whitening.design(values, slots)
    distinct, widths = Design(design.values, design.slots.unique()), [each.shape[1] for each in axes]
    gram = distinct.gram()
    priors = [
        ResponsePrior(basis, gram, distinct, outputs, widths)
        for outputs in _by_moment(design, whitening.outputs(bold), rows.data.subjects)
    ]
    factors = max(priors, key=lambda prior: prior.strength).learn()
    for filters, factor in zip(network.filters, factors, strict=True):
        shapes, sizes, _ = torch.linalg.svd(functions.T @ factor, full_matrices=False)
        filters[: len(sizes)] = (shapes * sizes).T[:FILTERS]
    network.filters /= network.filters.norm()
    return Whitening.of(rows.clock, bold.sub_(product(values, priors[0].weights(factors))[slots]))


def _by_moment(design: Design, outputs: torch.Tensor, subjects: np.ndarray) -> list[torch.Tensor]:
    """For each distinct row of the design, return the mean of its repeats, and then some subjects' deviations from it.

    As rows of their own, repeats would make a response that the features cannot explain look like signal. The
    deviations hold the signal of subjects whose responses differ so much that they cancel in the mean.
    """

    def means(values: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        sums = values.new_zeros(len(design.values), values.shape[1]).index_add_(0, slots, values)
        return sums / torch.bincount(slots, minlength=len(sums)).clamp(min=1)[:, None]

    mean, deviations = means(outputs, design.slots), []
    for subject in np.unique(subjects)[1 : 2 + DEVIATIONS // outputs.shape[1]]:
        own = torch.from_numpy(subjects == subject).to(outputs.device)
        deviations.append(means(outputs[own] - mean[design.slots[own]], design.slots[own]))
    return [mean, torch.cat(deviations, dim=1)] if deviations else [mean]


def choose_columns(network: FilterBank, rows: TrainingRows) -> None:
    """Keep the filtered columns that vary most, which the prior expects to explain most."""
    stretches = rows.stretches()
    sampled = stretches[:: len(stretches) // RANKING_STRETCHES + 1]
    sizes = torch.stack([network.all_columns(stretch).var(0, correction=0) for stretch in sampled]).sum(0)
    network.columns[:] = sizes.topk(len(network.columns)).indices.sort().values
