import numpy as np
import polars as pl
import pytest
import torch

from analysed import results_of, table
from boldcast.evaluation.retrieval import Chance, Queries, chance_metrics, overlapping, retrieval_metrics
from boldcast.report.wording import score_tables
from simulation import smooth_noise
from studies import overall, planted_study, write_table

SCORES = ("top1", "top10", "median_rank", "median_relative_rank")
POOL, QUERIES = 100, 20_000


def null_decoder(pool, bias=0.0):
    """Its queries, each one's true candidate, and its chance."""
    random = np.random.default_rng(0)
    true = torch.from_numpy(random.integers(POOL, size=QUERIES))
    queries = Queries.of(torch.from_numpy(random.normal(size=(QUERIES, pool.shape[1]))) + bias, pool[true])
    return queries, true, Chance.of(queries, pool)


def ranks_of(queries, true, pool):
    return 1 + queries.rivals(pool, torch.stack([true, true + 1], dim=1))


def assert_at_chance(ranks, by_chance, candidates):
    real, stated = retrieval_metrics(ranks, candidates), chance_metrics(by_chance, candidates)
    for name in SCORES:
        assert real[name] == pytest.approx(stated[f"{name}_chance"], rel=0.05, abs=0.004)
    return stated


def candidates(smoothness=0.0, count=POOL):
    return torch.from_numpy(smooth_noise(np.random.default_rng(count), (count, 16), smoothness)).float()


def test_chance_among_distinct_candidates_is_k_over_their_number():
    *_, chance = null_decoder(candidates())
    assert list(chance_metrics(chance.ranks(), POOL).values()) == pytest.approx([0.01, 0.1, 50.5, 0.505], rel=0.01)


def test_duplicates_lower_chance_as_they_lower_the_scores():
    pool = candidates()[np.minimum(np.arange(POOL), 40)]
    queries, true, chance = null_decoder(pool)
    stated = assert_at_chance(ranks_of(queries, true, pool), chance.ranks(), POOL)
    assert stated["median_rank_chance"] > 60


def test_neighbours_that_resemble_each_other_raise_chance_without_them():
    pool, ranges = candidates(0.95), overlapping(np.array([[0, n, n + 1] for n in range(POOL)]), 6)
    queries, true, chance = null_decoder(pool)
    ranks = 1 + queries.rivals(pool, torch.from_numpy(ranges)[true])
    assert assert_at_chance(ranks, chance.ranks() - chance.neighbours(ranges), POOL)["top1_chance"] > 0.02


def test_a_decoder_that_favours_one_film_over_another_and_over_distractors_is_still_at_chance():
    pool, distractors = candidates() + (torch.arange(POOL) < 50)[:, None], candidates(count=300) - 0.5
    queries, true, chance = null_decoder(pool, bias=0.5)
    ranks, by_chance = ranks_of(queries, true, pool), chance.ranks()
    assert assert_at_chance(ranks[true < 50], by_chance[:, :50], POOL)["top10_chance"] > 0.15
    ranks, by_chance = ranks + queries.rivals(distractors), by_chance + chance.rivals(distractors)
    assert assert_at_chance(ranks, by_chance, 400)["top10_chance"] > 3 * 10 / 400


def test_every_score_of_a_null_decoder_has_its_chance_though_pools_differ(tmp_path):
    job = planted_study(tmp_path, ["01", "02"], stimuli=3, rows=400, respond=lambda a, *_: np.zeros((400, 20)))
    for name in "ab":  # each segment of one stimulus comes twenty times, and there is one more stimulus
        np.save(path := tmp_path / f"data/{name}_s0.npy", np.tile(np.load(path)[:20], (20, 1)))
        np.save(tmp_path / f"data/{name}_extra.npy", np.random.default_rng(ord(name)).normal(size=(300, 6)))
        job["features"][name]["step"] = 2
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": name} for name in ("s0", "s1", "s2", "extra")])
    folds = {"folds": [["s0"], ["s1", "s2"]]}
    metrics = results_of(
        job | {"models": {"back": {"kind": "ridge_decoder"}}, "split": folds, "distractors": ["extra"]}
    ).metrics
    for suffix in ("", "_without_neighbours", "_with_distractors"):
        for name, tolerance in zip(SCORES, (0.003, 0.006, 30, 0.04), strict=True):
            chance = overall(metrics, f"{name}_chance{suffix}")
            assert overall(metrics, name + suffix) == pytest.approx(chance, abs=tolerance)
    assert overall(metrics, "top10_chance", fold=0) < 0.001
    assert len(metrics.filter(metric="top1_chance")) == len(metrics.filter(metric="top1")) > 4
    assert table("rank_chance").filter(pl.col("k") == 1, fold=1)["top_k"].mean() == pytest.approx(1 / 800, rel=0.05)
    ((*_, header, (_, chances)),) = score_tables(metrics)
    stated = dict(zip(header, chances, strict=True))
    assert [name for name in header if not stated[name]] == ["Subjects", "Pool"]
    assert stated["With distractors"] == f"{overall(metrics, 'top10_chance_with_distractors'):.1%}"
