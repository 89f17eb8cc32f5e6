"""The manual's examples, run as they are written."""

import re
import shlex
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import typer.main
import yaml

import boldcast
from boldcast.cli.main import app
from boldcast.errors import Problems
from boldcast.job.document import presets
from boldcast.job.reference import job_schema, reference_page
from boldcast.job.schema import Sections, read_job
from boldcast.study.simulated import simulate_study
from boldcast.study.words import read_words
from downloads import made, write_film, write_nifti
from studies import feature_rows, overall, planted_study, read_metrics, score

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def as_yaml_1_2(text):
    """PyYAML alone takes 1e-4 for text."""
    return yaml.safe_load(re.sub(r"(?<![\w.])(\d+(?:\.\d+)?)e(-?\d+)", lambda m: f"{float(m[0]):.12f}", text))


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference_page(), "run `make docs`"


def test_the_schema_takes_every_preset_and_finds_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(job_schema())
    for path in presets().values():
        validator.validate(as_yaml_1_2(path.read_text()))
    for mistake in (
        {"models": {"m": {"kind": "ridge", "lag": 1}}},
        {"study": {"space": "MNI"}},
        {"split": {"by": "run"}},
    ):
        assert not validator.is_valid(mistake)


def test_every_job_in_the_manual_is_valid():
    examples = [as_yaml_1_2(text) for page in PAGES for text in blocks(page, "yaml")]
    jobs = [each for each in examples if isinstance(each, dict) and each.keys() & Sections.model_fields.keys()]
    assert len(jobs) > 5
    for job in jobs:
        jsonschema.validate(job, job_schema())
        features = {name: {"kind": "word_rate"} for name in ("video", "audio", "text", "pulse")}
        read_job({"features": features} | job, [], problems := Problems())
        assert not problems


def test_every_command_in_the_manual_parses():
    lines = [line for page in PAGES for text in blocks(page, "sh") for line in text.replace("\\\n", "").splitlines()]
    commands = [
        re.split(r" [>|&]", match[1])[0]
        for line in lines
        if (match := re.search(r"(?:^|\S=\S+ | -- )boldcast (.+)", line))
    ]
    assert len(commands) > 10
    for text in commands:
        command, arguments = typer.main.get_command(app), shlex.split(text, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context(text, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_your_own_feature_and_model_work_from_a_package_of_their_own(tmp_path, monkeypatch):
    (tmp_path / "lab_package.py").write_text(
        "\n".join(blocks("docs/features.md", "python") + blocks("docs/models.md", "python"))
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lab_package", raising=False)
    write_film(tmp_path / "flash.mkv", 30)
    rows = feature_rows({"kind": "lab_package:Redness", "step": 1, "frames": 5}, video=tmp_path / "flash.mkv")
    assert rows.vectors.argmax() == 21
    assert score(planted_study(tmp_path) | {"models": {"m": {"kind": "lab_package:TwoRowsAgo"}}}) > 0.7


def stamp(seconds):
    return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")


@pytest.mark.slow
def test_the_tutorial(tmp_path, cli):
    simulate_study(simulated := tmp_path / "simulated", films=0, stories=4, duration=120)
    for number, name in enumerate(("one", "two", "three", "four"), 1):
        (simulated / f"stimuli/story{number}.wav").rename(made(tmp_path / f"my-study/stories/{name}.wav"))
        words = read_words(simulated / f"stimuli/story{number}.tsv")
        cues = enumerate(zip(words.onsets, words.offsets, words.text, strict=True), 1)
        (tmp_path / f"my-study/stories/{name}.srt").write_text(
            "".join(f"{n}\n{stamp(a)} --> {stamp(b)}\n{w}\n\n" for n, (a, b, w) in cues)
        )
        for subject in ("01", "02"):
            bold = np.loadtxt(simulated / f"bold/sub-{subject}_story{number}.tsv", skiprows=1)
            write_nifti(tmp_path / f"my-study/bold/{subject}_{name}.nii.gz", bold.T.reshape(4, 4, 3, -1), 2)
    write_nifti(tmp_path / "my-study/atlas.nii.gz", np.arange(1, 49).reshape(4, 4, 3))
    page = "docs/tutorial.md"
    files = ("my-study/stimuli.csv", "my-study/runs.csv", "stories.yaml")
    for name, text in zip(files, blocks(page, "csv") + blocks(page, "yaml"), strict=True):
        (tmp_path / name).write_text(text)
    for line in "".join(blocks(page, "sh")).splitlines():
        cli(*shlex.split(line)[1:])
    exec(blocks(page, "python")[0], names := {})
    np.testing.assert_allclose(names["bold"], np.loadtxt("predictions/four.tsv", skiprows=1), atol=1e-4)
    metrics = read_metrics("results/stories")
    assert overall(metrics, "r", model="full") > overall(metrics, "r", model="control") > 0
    assert list(Path("results/stories").glob("maps/**/*.nii.gz")) and boldcast.load("stories-full-02").version == 1
