"""Which targets an encoder predicts better than chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boldcast.analyses.analysis import Analysed, Analysis, lacks_encoder
from boldcast.analyses.folds import subject_folds
from boldcast.evaluation.partition import Partition
from boldcast.evaluation.significance import (
    LEVEL,
    FoldMoments,
    false_discovery_rates,
    normal_score,
    p_of,
    pooling_weights,
)
from boldcast.fitting.encoder_scores import tested_moments
from boldcast.job.fit import Fit


class Significance(Analysis):
    """Adds one p and q for each subject and target, from all folds. The family is the subject's scored targets."""

    name = "significance"

    def lacks(self, fits: Sequence[Fit]) -> str | None:
        return lacks_encoder(fits)

    def add_to(self, analysed: Analysed, stored: Sequence[Any]) -> None:
        results = analysed.results
        trained: dict[Partition, np.ndarray] = {}
        for each in subject_folds(results):
            subject, moments = each.subject, []
            for fit in each.folds:
                if fit.partition not in trained:
                    trained[fit.partition] = np.unique(fit.cohort.layout.whole_moment[fit.partition.train])
                tested = np.unique(np.concatenate(tested_moments(fit, subject)))
                moments.append(FoldMoments(tested, trained[fit.partition]))
            # Seeds are tested on the same rows, and are no new evidence.
            z = np.array([np.mean([results[fit].z[subject] for fit in fits], axis=0) for fits in each.seeds])
            weights = pooling_weights(moments)
            p = np.where(np.isfinite(z).any(axis=0), p_of(weights @ np.nan_to_num(z)), np.nan)
            q = false_discovery_rates(p)
            highest = np.array([normal_score(1, len(fold.test)) for fold in moments], z.dtype)
            summary = {"significant_targets": (q <= LEVEL).sum(), "smallest_possible_p": p_of(weights @ highest)}
            for fit in each.fits:
                analysed.add_columns(fit, subject, p=p, q=q)
                analysed.add_metrics(fit, subject, summary)
