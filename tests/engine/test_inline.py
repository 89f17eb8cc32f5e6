"""Which work stays in the driver."""

import polars as pl
import pytest
import yaml

from boldcast.engine import inline as slight
from boldcast.features.extraction import plan_tasks
from searches import history, search_here
from served import film_study
from studies import gather_inputs, overall, plan_here, planted_study, read_metrics, score


def test_a_small_ridge_search_needs_no_ray_and_gives_the_same_scores(tmp_path, cli):
    job = planted_study(tmp_path, subjects=["01", "02"]) | {"analyses": "ceiling", "search": {"lags": [1, 2, 3]}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    done = cli("tune", "job.yaml", "--out", "out", home=tmp_path / "own", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "ray" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    scores = [score for _, _, score in history(*search_here(job))]
    assert pl.read_parquet("out/search.parquet")["score"].to_list() == pytest.approx(scores, abs=1e-5)
    metrics = read_metrics("out")
    assert overall(metrics, "r") == pytest.approx(score(job, "models.linear.lags=2"), abs=1e-5)
    assert overall(metrics, "ceiling") > 0.8


@pytest.mark.parametrize(
    ("feature", "is_slight"), [("word_rate", True), ("signal", True), ("envelope", False), ("causal_lm", False)]
)
def test_media_and_models_go_to_workers(tmp_path, feature, is_slight):
    job = film_study(tmp_path, {"f": {"kind": feature}}, {}, rows=3)
    tasks = plan_tasks(gather_inputs(job, needs_bold=False).catalogue.entries())
    assert slight.is_slight_extraction(tasks) == is_slight


def test_large_fits_and_a_users_own_go_to_workers(tmp_path, monkeypatch):
    job = planted_study(tmp_path)
    monkeypatch.setattr(slight, "MOST_MULTIPLICATIONS", 320 * 60 * (60 + 8))  # rows × columns × (columns + targets)
    assert slight.are_slight_fits(plan_here(job))
    for change in ("lags=[1,2,3,4,5,6]", "banded=true", "kind=fatal_model:Fatal"):
        assert not slight.are_slight_fits(plan_here(job, f"models.linear.{change}"))
