import re

import polars as pl
import pytest

from studies import overall, read_metrics


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, cli("demo", "--out", folder / "out", home=folder / "home")


def test_the_demo_finds_what_was_planted_and_says_that_it_is_simulated(demo):
    folder, done = demo
    metrics = read_metrics(folder / "out")
    assert overall(metrics, "r", model="ridge") > 0.2 and overall(metrics, "r", model="attention") > 0.2
    assert overall(metrics, "top10") > 2 * 10 / overall(metrics, "candidates")
    assert "simulated" in done.stderr and "simulated" in (folder / "out/report.html").read_text()
    assert "Mean r" in done.stdout
    expected = ("These", "Using", "Preparing", "Extracting", "Fitting", "Fetching", "Download", "Reconstruct")
    # The bar of each first download opens with a carriage return, which reads as an empty line.
    messages = re.sub(r"(?m)^\n(?=Fetching \d+ files)", "", done.stderr)
    assert [line for line in messages.splitlines() if not line.startswith(expected)] in ([], [""])


def test_a_second_run_computes_nothing(demo, cli):
    folder, _ = demo

    def stored():
        kept = [path for name in ("features", "bold", "fits") for path in (folder / "home" / name).rglob("*")]
        return {path: path.stat().st_mtime_ns for path in kept}

    before = stored()
    done = cli("demo", "--out", folder / "out", home=folder / "home", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert stored() == before
    assert " ray\n" not in done.stderr


def test_its_encoder_predicts_a_real_film_once_missing_words_are_allowed(demo, cli, real_data):
    film, home = real_data / "media/tears-of-steel.webm", demo[0] / "home"
    assert "--allow-missing" in cli("predict", "demo-ridge-01", film, home=home, status=2).stderr
    cli("predict", "demo-ridge-01", film, "--allow-missing", home=home)
    predicted = pl.read_csv("predictions/tears-of-steel.tsv", separator="\t")
    assert predicted.shape == (36 + 5, 48)  # and the response to its end
    assert (predicted.to_numpy().std(axis=0) > 0).all()


def test_predicting_from_files_matches_what_was_scored(demo, cli):
    study, home = demo[0] / "out/study", demo[0] / "home"
    cli(
        "predict",
        "demo-ridge-02",
        study / "stimuli/film4.mp4",
        study / "stimuli/film4.tsv",
        "--out",
        "p.parquet",
        "--no-tail",
        home=home,
    )
    predicted, measured = (
        pl.read_parquet("p.parquet"),
        pl.read_csv(study / "bold/sub-02_film4.tsv", separator="\t")[2:47],
    )
    r = [pl.select(pl.corr(predicted[target], measured[target])).item() for target in measured.columns]
    scored = (
        read_metrics(demo[0] / "out").filter(model="ridge", subject="02", group="film4", metric="r")["value"].item()
    )
    assert sum(r) / len(r) == pytest.approx(scored, abs=0.05)  # the scored BOLD was detrended


def test_its_decoder_ranks_segments_with_their_words(demo, cli):
    cli("predict", "demo-noema-01", demo[0] / "out/study/bold/sub-01_film4.tsv", home=demo[0] / "home")
    ranked = pl.read_csv("predictions/sub-01_film4.tsv", separator="\t")
    hits = ranked.filter(pl.col("stimulus") == "film4", pl.col("time") - 4 == pl.col("end"))
    assert len(hits) > 0.3 * 45 and hits["words"].str.len_chars().min() > 0
