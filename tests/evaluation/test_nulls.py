"""Features that have nothing to do with the BOLD score nothing, under every split and with the default preparation."""

import numpy as np
import polars as pl
import pytest

from boldcast.analyses.analysis import Analysed
from boldcast.analyses.significance import Significance
from boldcast.fitting.result import FitResult
from designs import clips, null_films
from studies import fit_here, metrics_of, overall, score

CLIPS = {"planted": False, "width": 48, "targets": 200}
DESIGNS = {
    "stimulus": (null_films, {}, {}),
    "stimulus in folds": (null_films, {}, {"folds": 3}),
    "a film under two names": (null_films, {"copy": True}, {"test": "retest"}),
    "session": (null_films, {}, {"by": "session"}),
    "time": (null_films, {}, {"by": "time"}),
    "time in folds": (null_films, {"films": 2, "rows": 300}, {"by": "time", "folds": 5}),
    "subject": (null_films, {}, {"by": "subject"}),
    "subject in folds": (null_films, {}, {"by": "subject", "folds": 3}),
    "subject with one story": (null_films, {"films": 1, "rows": 900}, {"by": "subject"}),
    "shuffled clips": (clips, CLIPS | {"subjects": 3}, {}),
    "repeated clips": (clips, CLIPS | {"repeated": True, "per_run": 120, "runs": 3}, {"folds": 3}),
}
CLOSED_FORM = {
    "ridge": {"kind": "ridge"},
    "pooled": {"kind": "ridge", "subjects": "pooled"},
    "decoder": {"kind": "ridge_decoder", "subjects": "pooled"},
}
RECOMMENDED = {"encoder": {"kind": "encoder"}, "decoder": {"kind": "decoder", "subjects": "pooled"}}
TRAINED = {kind: {"kind": kind, "subjects": "pooled"} for kind in ("temporal", "transformer", "mlp", "noema")} | {
    "ensemble": {"kind": "ensemble", "members": ["temporal", "mlp"]}
}


def share_significant(fits):
    statistics = Analysed({fit: FitResult.load(fit.folder) for fit in fits})
    Significance().add_to(statistics, [])
    return np.mean([columns["p"] < 0.05 for columns in statistics.columns.values()])


def assert_nothing_is_scored(studies, name):
    """`studies` holds the fits of each of some independent null studies, whose scores are averaged."""
    own = [[fit for fit in fits if fit.name == name] for fits in studies]
    first, metrics = own[0][0], pl.concat(map(metrics_of, own))
    if first.decodes:
        assert overall(metrics, "median_relative_rank") == pytest.approx(0.5, abs=0.1), name
        assert overall(metrics, "top10") == pytest.approx(overall(metrics, "top10_chance"), abs=0.035), name
    else:
        assert abs(overall(metrics, "r")) < 0.03, name
        # Folds' scores are taken to depend on each other, but a network that stops at once has learnt from none,
        # and nor has `encoder` once it has shrunk its weights away.
        least = 0.01 if first.single_model.kind == "ridge" or not any(fit.fold for fit in own[0]) else 0
        assert least <= np.mean(list(map(share_significant, own))) <= 0.1, name


@pytest.mark.parametrize(
    "models", [pytest.param(CLOSED_FORM, id="closed form"), pytest.param(TRAINED, id="trained", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("design", DESIGNS)
def test_a_null_scores_nothing(tmp_path, design, models):
    write, sizes, split = DESIGNS[design]
    fits = fit_here(write(tmp_path, **sizes) | {"split": split, "models": models})
    for name in models:
        assert_nothing_is_scored([fits], name)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_the_recommended_kinds_score_nothing(tmp_path, design):
    """With one drifting test film, a decoder's median relative rank varies by 0.07 between studies, hence three."""
    write, sizes, split = DESIGNS[design]
    jobs = [write(tmp_path / str(seed), **sizes | {"targets": 60}, seed=seed) for seed in range(3)]
    studies = [fit_here(job | {"split": split, "models": RECOMMENDED}) for job in jobs]
    for name in RECOMMENDED:
        assert_nothing_is_scored(studies, name)


def test_with_the_same_stimuli_noise_does_score(tmp_path):
    """So the nulls do hold a response that a leak would find."""
    assert score(null_films(tmp_path) | {"split": {"by": "subject", "same_stimuli": True}}) > 0.3
