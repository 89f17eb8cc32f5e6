import html
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from scipy import stats

from boldcast.analyses.analysis import analyse
from boldcast.errors import InputError
from boldcast.fitting.result import FitResult
from boldcast.job.notes import Note
from boldcast.report.answer import alerts, answers
from boldcast.report.findings import Findings
from boldcast.report.folder import Folder
from boldcast.report.networks import networks_of
from boldcast.report.page import report, write_page
from boldcast.report.results import write_results
from planted_results import fit_table, planted_results, write_folder
from studies import fit_here, gather_inputs, overall, planted_study, read_metrics

SMALL = {"subjects": ["01"], "films": ["film"], "conditions": []}


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page.read_text(), flags=re.S)).split())


def numbers(folder, name):
    text = dict.fromkeys(["subject", "setting"], pl.String)
    return pl.read_csv(folder / "figures" / f"{name}.tsv", separator="\t", schema_overrides=text)


def findings_of(*folders):
    return Findings.of([Folder(folder) for folder in folders])


def subject_scores(folder, model):
    return read_metrics(folder).filter(model=model, metric="r", condition="all", group="all")["value"].to_numpy()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    encoders = [("poor", "base", 0.1), ("good", "base", 0.3), ("good", "pca=4", 0.2), ("good", "features=a", 0.15)]
    folder = tmp_path_factory.mktemp("whole")
    planted_results(folder, encoders, [("decoder", "base", 0.3)], subjects=["01", "02"], everything=True)
    report([folder])
    return folder


def test_the_page_opens_with_the_best_model_its_lead_and_the_interval(whole):
    opening = words_of(whole / "report.html").partition("Encoders")[0]
    assert (
        f"Best encoder good mean test r {overall(read_metrics(whole), 'r', model='good', variation='base'):.3f}"
        in opening
    )
    assert (
        "It leads good (pca=4) by 0.100 (95% interval 0.080 to 0.130, paired over 12 runs). The lead is clear."
        in opening
    )
    assert "It leads poor by 0.200" in opening
    assert "against 5.0% by chance" in opening and "clock" not in opening


def test_every_figure_is_saved_as_svg_with_its_numbers(whole):
    pictures = {path.stem for path in whole.glob("figures/*.svg")}
    assert pictures >= {
        *("r-by-model", "r-by-subject", "r-by-subject-new", "r-by-condition", "mse-by-condition", "r-by-group"),
        *("r-by-network", "r-against-ceiling", "partition", "r-leads", "aso-test-mse-seen", "time-courses"),
        *("r-against-lag", "r-against-pca", "r-against-features", "top10-by-subject", "rank-curves", "rank-density"),
        *("attribution-by-frame", "attribution-by-target", "search-poor", "search-poor-pca", "training-poor"),
    }
    page = (whole / "report.html").read_text()
    assert page.count("<img") == len(pictures)
    assert set(re.findall(r'href="(figures/[^"]*)"', page)) == {
        f"figures/{path.name}" for path in whole.glob("figures/*")
    }
    for name in pictures:
        assert ElementTree.parse(whole / "figures" / f"{name}.svg").getroot().tag.endswith("svg")
        assert len(numbers(whole, name))


def test_the_saved_numbers_are_those_of_the_results(whole):
    scores = pl.read_parquet(whole / "scores.parquet").filter(model="good", variation="base")
    visual = scores.filter(pl.col("target").str.starts_with("visual"))["r"].mean()
    assert numbers(whole, "r-by-network").filter(model="good", network="visual")["r"].item() == pytest.approx(visual)
    groups = pl.read_parquet(whole / "groups.parquet").filter(model="poor", condition="new", target="visual_01")
    saved = numbers(whole, "mse-by-target-new").filter(model="poor", target="visual_01")
    assert saved["mse"].item() == pytest.approx(groups["mse"].mean())
    assert numbers(whole, "partition").filter(part="unique: b")["variance"].max() < 0
    # The model as written has `pca: 16`, and takes its place on the curve.
    written = numbers(whole, "r-against-pca").filter(setting="16")["value"]
    assert written.mean() == pytest.approx(scores["r"].mean())
    assert set(numbers(whole, "r-against-features")["setting"]) == {"a+b", "a"}
    density = numbers(whole, "rank-density")
    decades = np.log10((density["last_rank"] + 1) / density["first_rank"])
    assert (density["density"] * decades).sum() == pytest.approx(1)
    assert density["density"][0] * decades[0] == pytest.approx(overall(read_metrics(whole), "top1"))


@pytest.mark.parametrize(("skill", "verdict"), [(0.1, "The lead is clear."), (0.3, "cannot tell the two apart.")])
def test_a_folder_without_intervals_gets_a_paired_t_interval(tmp_path, skill, verdict):
    folder = planted_results(tmp_path, [("one", "base", 0.3), ("other", "base", skill)], subjects=list("abcde"))
    (answer,) = answers(findings_of(folder))
    best, second = sorted((subject_scores(folder, model) for model in ("one", "other")), key=np.mean, reverse=True)
    ends = "{:.3f} to {:.3f}".format(*stats.ttest_rel(best, second).confidence_interval()).replace("-", "−")
    assert f"{ends}, paired over 5 subjects" in answer.leads[0] and answer.leads[0].endswith(verdict)


def test_a_shifted_clock_is_pointed_out_and_noise_is_not(tmp_path):
    (alert,) = alerts(findings_of(planted_results(tmp_path, everything=True, peak_lag=-2, **SMALL)))
    assert "clock" in alert and "−2 for subject 01" in alert
    lags = pl.read_parquet(tmp_path / "lag_scores.parquet")
    noise = np.random.default_rng(0).normal(0, 0.03, len(lags))
    lags.with_columns(r=noise).write_parquet(tmp_path / "lag_scores.parquet")
    assert list(alerts(findings_of(tmp_path))) == []


def test_jobs_are_compared_without_touching_their_folders(tmp_path):
    first = planted_results(tmp_path / "a", [("ridge", "base", 0.1)], conditions=[], films=["film"])
    second = planted_results(tmp_path / "b", [("ridge", "base", 0.3)], conditions=[], films=["film"], seed=1)
    before = sorted(tmp_path.glob("[ab]/*"))
    page = report([first, second])
    lead = (subject_scores(second, "ridge") - subject_scores(first, "ridge")).mean()
    assert page == Path("results/a-vs-b/report.html") and sorted(tmp_path.glob("[ab]/*")) == before
    assert "Best encoder b: ridge" in words_of(page) and f"It leads a: ridge by {lead:.3f} (95%" in words_of(page)
    with pytest.raises(InputError, match="would replace the report"):
        report([first, second], first)


def test_scores_on_other_test_data_get_no_interval(tmp_path):
    first = planted_results(tmp_path / "a", [("ridge", "base", 0.1)], films=["hard"])
    second = planted_results(tmp_path / "b", [("ridge", "base", 0.3)], films=["easy"])
    (answer,) = answers(findings_of(first, second))
    assert "not scored on the same test data" in answer.leads[0] and "interval" not in answer.leads[0]


def test_two_jobs_get_the_interval_that_one_job_with_both_models_would(tmp_path):
    job = planted_study(tmp_path, rows=60) | {"split": {"test": ["s2", "s3", "s4"]}}
    models = {"both": {"kind": "ridge"}, "half": {"kind": "ridge", "features": ["a"]}}
    for name, chosen in {"one": ["both"], "other": ["half"], "joint": models}.items():
        own = job | {"models": {model: models[model] for model in chosen}}
        fit_results = {fit: FitResult.load(fit.folder) for fit in fit_here(own)}
        inputs = gather_inputs(own, ())
        write_results(inputs.job, analyse(inputs, fit_results, []), tmp_path / name)
    (apart,), (joint,) = (
        answers(findings_of(tmp_path / "one", tmp_path / "other")),
        answers(findings_of(tmp_path / "joint")),
    )
    assert apart.leads == [joint.leads[0].replace("half", "other: half")] and "over 3 runs" in apart.leads[0]


def test_a_job_is_drawn_once_and_redrawn_from_its_folder_alone(tmp_path, home):
    job = planted_study(tmp_path / "study")
    inputs, fit_results = gather_inputs(job, ()), {fit: FitResult.load(fit.folder) for fit in fit_here(job)}
    inputs.notes.append(Note("failure", "another fit broke"))

    def finish():
        results = write_results(inputs.job, analyse(inputs, fit_results, []), tmp_path / "out")
        results.models["planted-linear-01"] = 7
        write_page(results)
        return (tmp_path / "out/report.html").stat().st_mtime_ns

    assert finish() == finish()
    drawn = (tmp_path / "out/report.html").read_text()
    assert (
        "planted-linear-01/7" in drawn and "results are incomplete" in drawn and "Predicted against measured" in drawn
    )
    shutil.rmtree(home)
    shutil.rmtree(tmp_path / "study")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    (moved / "figures/time-courses.svg").unlink()
    assert report([moved]).read_text() == drawn
    assert (moved / "figures/time-courses.svg").exists() and not home.exists()


def test_a_redraw_removes_only_its_own_stale_files(tmp_path):
    report([planted_results(tmp_path, [("ridge", "base", 0.3)], **SMALL)])
    mine, edited, stale = (tmp_path / "figures" / name for name in ("mine.svg", "r-by-network.svg", "r-by-network.tsv"))
    mine.write_text("mine")
    edited.write_text("edited")
    assert stale.exists()
    report([planted_results(tmp_path, [("ridge", "base", 0.3)], targets=["a", "b"], **SMALL)])
    assert (mine.read_text(), edited.read_text(), stale.exists()) == ("mine", "edited", False)


def test_an_unchanged_folder_is_not_drawn_again(tmp_path):
    planted_results(tmp_path, [("ridge", "base", 0.3)], targets=["a", "b"], **SMALL)
    assert report([tmp_path]).stat().st_mtime_ns == report([tmp_path]).stat().st_mtime_ns


def test_redrawing_the_first_version_s_page_keeps_its_notes_and_versions(tmp_path):
    planted_results(tmp_path, [("ridge", "base", 0.3)], targets=["a", "b"], **SMALL)
    (tmp_path / "report.html").write_text("<ul><li>a &amp; b</li></ul><ul><li><code>job-ridge-01/3</code></li></ul>")
    text = words_of(report([tmp_path]))
    assert "Notes a & b" in text and "job-ridge-01/3" in text


def test_normalised_r_stands_beside_the_scores_and_the_count_that_it_comes_from(whole):
    metrics = read_metrics(whole)
    r, ceiling = (overall(metrics, name, model="good", variation="base") for name in ("r", "ceiling_reliable"))
    assert (
        f"reliable in 24. There r is {r:.3f} against a ceiling of {ceiling:.3f}, so normalised r is {r / ceiling:.2f}."
    ) in words_of(whole / "report.html")
    assert numbers(whole, "against-noise")["r_normalised"][0] == pytest.approx(r / ceiling)


def test_an_earlier_version_s_floored_scores_are_not_shown(tmp_path):
    fit, r = ("ridge", "base", "01"), [0.2, 0.3]
    values = {"r": 0.25, "targets": 2, "ceiling": 0.3, "r_normalised": 0.7, "ceiling_floor": 0.25}
    cell = {"split": "test", "condition": "all", "group": "all"}
    tables = {
        "metrics": [fit_table(*fit, **cell, metric=list(values), value=list(map(float, values.values())))],
        "scores": [fit_table(*fit, target=["a", "b"], r=r, ceiling=[0.1, 0.5], r_normalised=[0.8, 0.6])],
    }
    text = words_of(report([write_folder(tmp_path, tables, {"name": "old"})]))
    assert "old has no normalised r here" in text and "0.70" not in text
    assert numbers(tmp_path, "r-against-ceiling")["r_normalised"].to_list() == [None, 0.6]


def test_a_job_without_test_rows_says_so(tmp_path):
    assert "there are no scores" in words_of(report([write_folder(tmp_path, {"metrics": []}, {"name": "all"})]))


@pytest.mark.parametrize("name", ["metrics.tsv", "scores.parquet", "job.yaml", "geometry.json", "records.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    (planted_results(tmp_path, **SMALL) / name).write_text("[damaged")
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        report([tmp_path])


def test_networks_come_from_names_or_from_the_schaefer_order():
    def networks(targets, atlas=""):
        return networks_of(pl.Series(list(map(str, targets))), atlas).to_list()

    assert networks(["7Networks_LH_Vis_1", "7Networks_RH_Cont_pCun_2", "extra"]) == ["Vis", "Cont", None]
    for atlas in ("Schaefer2018_1000Parcels_7Networks_order.nii.gz", "atlas-Schaefer18_parcel-1000Par7Net_dseg.nii"):
        found = networks(range(1, 1001), atlas)
        assert [found.count(name) for name in dict.fromkeys(found)] == [162, 194, 122, 121, 60, 129, 212]
        assert found[997:] == ["Default", "Cont", "Cont"]
    assert not any(networks(range(1, 1001), "Schaefer2018_1000Parcels_17Networks_order.nii.gz"))
    assert not any(networks(["1_2_3", "1_2_4", "1_3_3", "1_3_4"]))


@pytest.mark.slow
def test_the_command_redraws_compares_and_refuses_other_folders(tmp_path, cli):
    first, second = (planted_results(tmp_path / name, name=name, **SMALL) for name in ("first", "second"))
    assert str(first / "report.html") in cli("report", first).stdout
    cli("report", first, second, "--out", "both")
    assert "first vs second" in words_of(tmp_path / "both/report.html")
    assert "not a results folder" in cli("report", tmp_path, status=2).stderr
