"""Each feature through each interface, on a small and a large input, beside its bare computation.

The bare time is that of the same work in a process that has its libraries and models loaded, with no Ray, MLflow or
report. A command's time is the whole program's.
"""

import argparse
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

import boldcast
from boldcast.devices import best_device
from boldcast.job.plan import make_plan
from boldcast.store.home import Store
from films import write_film
from harness import best_of, print_header, print_row, scratch_folder, timed, timed_command
from scale import TR, WIDTHS, algonauts_shape
from searches import search_here
from served import ARROW, Server, as_arrow, film_study, register, running_server
from studies import gather_inputs, run_fits, store_features

SIZES = {"small": (0.8, 2, 100, 20), "large": (9, 4, 1000, 120)}  # hours, subjects, parcels, and a clip's seconds
MODELS = {
    "ridge": {"kind": "ridge", "pca": 100},
    "temporal": {"kind": "temporal", "subjects": "pooled", "epochs": 5, "bagging": False},
    "noema": {"kind": "noema", "pca": 100, "subjects": "pooled", "epochs": 2, "width": 256, "batch": 512},
}

Row = tuple[str, str, float, float | None]  # the work, the interface, its seconds, and the bare seconds


def saved(job: dict) -> str:
    Path("job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return "job.yaml"


def bare(work: Callable[[], object]) -> float:
    """In a home of its own, so that it leaves the command nothing done."""
    home, os.environ["BOLDCAST_HOME"] = os.environ["BOLDCAST_HOME"], str(Path("bare").absolute())
    try:
        return timed(work)[0]
    finally:
        os.environ["BOLDCAST_HOME"] = home


def jobs(job: dict) -> Iterator[Row]:
    def extract() -> None:
        assert not store_features(gather_inputs(job, needs_bold=False).catalogue.entries(), best_device())

    def fit(job: dict) -> None:
        assert not run_fits(make_plan(gather_inputs(job)), best_device())

    yield "check", "command", timed_command("check", saved(job)), None
    yield "extract, precomputed", "command", timed_command("extract", saved(job)), bare(extract)
    for name, model in MODELS.items():
        one = job | {"models": {name: model}}
        yield f"run, {name}", "command", timed_command("run", saved(one)), bare(lambda one=one: fit(one))
    one = job | {"models": {"ridge": MODELS["ridge"] | {"lags": [2, 3, 4]}}}
    yield "run, ridge", "Python", timed(lambda: boldcast.run(one))[0], bare(lambda: fit(one))
    yield "run again", "command", timed_command("run", saved(one)), None
    analysed = one | {"analyses": ["significance", "ceiling"]}
    yield "run, adding significance and ceilings", "command", timed_command("run", saved(analysed)), None
    searched = one | {"name": "searched", "search": {"pca": [20, 40, 60, 80]}}
    yield "tune, 4 trials", "command", timed_command("tune", saved(searched)), bare(lambda: search_here(searched))
    yield "report, comparing two", "command", timed_command("report", "results/shape", "results/searched"), None
    for words in (["models", "list"], ["models", "promote", "shape-ridge-0", 1, "best"], ["cache"]):
        yield " ".join(map(str, words[:2])), "command", timed_command(*words), None


def predictions(server: Server, study: Path, film: Path) -> Iterator[Row]:
    def posted(model: str, task: str, **options: object) -> float:
        return best_of(3, lambda: server.post(model, task, **options).raise_for_status())[0]

    def as_table(arrays: dict) -> dict:
        return {"data": as_arrow(arrays), "headers": {"Content-Type": ARROW}}

    features = {name: np.load(study / f"{name}_s000.npy") for name in WIDTHS}
    loading, encoder = timed(lambda: boldcast.load("shape-temporal-0"))
    yield "load", "Python", loading, None
    own = best_of(3, lambda: encoder.predict(features=features))[0]
    files = [f"{name}={study}/{name}_s000.npy" for name in WIDTHS]
    yield "encode 480 rows", "command", timed_command("predict", encoder.name, *files), own
    yield "encode 480 rows", "HTTP", posted(encoder.name, "encode", **as_table(features)), own

    bold, decoder = np.load(study / "0_s000.npy"), boldcast.load("shape-noema-0")
    own = best_of(3, lambda: decoder.decode(bold))[0]
    yield "decode 480 rows", "command", timed_command("predict", decoder.name, study / "0_s000.npy"), own
    yield "decode 480 rows", "HTTP", posted(decoder.name, "decode", params={"tr": TR}, **as_table({"bold": bold})), own

    def from_film() -> float:
        shutil.rmtree(watcher.store.root, ignore_errors=True)
        return timed(lambda: watcher.predict(film))[0]

    watcher = replace(boldcast.load("film-linear-01"), store=Store.at(Path("films").absolute()))
    own = min(from_film(), from_film())
    yield "encode a film", "command", timed_command("predict", watcher.name, film), own
    yield "encode a film", "HTTP", posted(watcher.name, "encode", files={"video": (film.name, film.read_bytes())}), own


def sweep(folder: Path, hours: float, subjects: int, parcels: int, seconds: int) -> Iterator[Row]:
    os.chdir(folder)
    yield from jobs(algonauts_shape(folder / "study", hours, subjects, parcels))
    kinds = {"video": {"kind": "image", "frames": 1}, "audio": {"kind": "whisper"}}
    register(film_study(folder / "film", kinds, {"linear": {"kind": "ridge"}}, parcels, rows=12), folder)
    film = write_film(folder / "clip.mkv", seconds)
    start = time.perf_counter()
    with running_server(folder / "home") as server:
        yield "serve, until it answers", "command", time.perf_counter() - start, None
        yield from predictions(server, folder / "study", film)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SIZES), default=list(SIZES))
    for size in parser.parse_args().only:
        print_header(f"Work, {size}", "Interface", "Time", "Bare", "Gap")
        with scratch_folder() as folder:
            for work, interface, own, least in sweep(folder, *SIZES[size]):
                further = ["", ""] if least is None else [f"{least:.3g} s", f"{own - least:.3g} s"]
                print_row([work, interface, f"{own:.3g} s", *further])


if __name__ == "__main__":
    main()
