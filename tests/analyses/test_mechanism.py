"""An analysis that is defined here runs like a built-in one, and results folders keep their records."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import boldcast
from analysed import results_of, table
from boldcast.analyses.analysis import Analysis, lacks_encoder
from boldcast.analyses.stored import StoredTable
from boldcast.analyses.tables import labelled
from boldcast.errors import InputError, WorkFailed
from boldcast.job.analyses import KINDS
from boldcast.job.changes import Change
from boldcast.job.fit import Fit
from boldcast.report.folder import Folder
from studies import overall, plan_here, planted_study


@dataclass(frozen=True)
class RowCount(StoredTable):
    fit: Fit

    analysis = "census"

    @property
    def path(self):
        return self.fit.folder / "census.parquet"

    def cost(self):
        return 0.01

    def compute(self, device):
        if self.fit.model.pca == 3:
            raise ValueError("three is too many")
        return pl.DataFrame({"subject": "01", "rows": [int(self.fit.partition.test.sum())]})


class Census(Analysis):
    name = "census"
    tables = ("census",)

    def lacks(self, fits):
        return lacks_encoder(fits)

    def further_variations(self, entry, job):
        base = entry.variations["base"]
        return [replace(base, model=base.model.model_copy(update={"pca": 2}), change=Change.of("pca", 2))]

    def work(self, inputs, fits):
        return [RowCount(fit) for fit in fits if not fit.decodes]

    def add_to(self, analysed, stored):
        for each in stored:
            analysed.add_columns(each.fit, "01", squared=analysed.results[each.fit].scores["01"] ** 2)
            analysed.add_metrics(each.fit, "01", {"rows": each.read()["rows"].item()})
        if stored:
            analysed.tables["census"] = pl.concat(labelled(each.fit, each.read()) for each in stored)
            analysed.add_note(f"counted {len(stored)}")


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "census", f"{__name__}:Census")
    return planted_study(tmp_path) | {"analyses": ["census"]}


def test_a_new_analysis_adds_fits_tables_columns_metrics_and_notes(job):
    results = results_of(job)
    assert table("census").select("variation", "rows").rows() == [("base", 80), ("pca=2", 80)]
    assert results.census.equals(table("census")) and results.attribution.is_empty()
    np.testing.assert_allclose(results.scores["squared"], results.scores["r"] ** 2)
    assert overall(results.metrics, "rows") == 80 and "counted 2" in results.notes
    results_of(job | {"analyses": []})
    assert not Path("out/census.parquet").exists()


def test_a_new_analysis_says_when_it_is_idle_and_an_unknown_one_is_refused(job):
    notes = results_of(job | {"models": {"back": {"kind": "ridge_decoder"}}}).notes
    assert "census is left out: it needs an encoder" in notes
    with pytest.raises(InputError, match=r"analyses: unknown analysis 'censos'.*census"):
        plan_here(job | {"analyses": ["censos"]})


def test_failed_work_is_reported_and_the_rest_is_kept(job):
    with pytest.raises(WorkFailed, match=r"census of linear.*three is too many"):
        boldcast.run(job, "out", ["models.linear.pca=3", "resources.execution=inline"])
    assert table("census")["variation"].to_list() == ["pca=2"]
    assert [note.kind for note in Folder(Path("out")).notes].count("failure") == 1
    assert "results are incomplete" in Path("out/report.html").read_text()


def test_a_folder_without_records_gives_the_same_variations_from_its_labels(tmp_path):
    model = {"kind": "mlp", "epochs": 1, "seeds": 2, "ensemble": True, "vary": {"features": [["a"]]}}
    results_of(planted_study(tmp_path) | {"models": {"net": model}})
    expected = {
        "base": Change(),
        "ensemble": Change(joins_seeds=True),
        "features=a": Change("features", "a"),
        "features=a, ensemble": Change("features", "a", joins_seeds=True),
    }
    assert Folder(Path("out")).changes == expected
    Path("out/records.json").unlink()
    Path("out/results.json").write_text('{"notes": ["failed: a fit", "a remark"]}')
    earlier = Folder(Path("out"))
    assert earlier.changes == expected and [note.kind == "failure" for note in earlier.notes] == [True, False]
