"""A registry with small fitted models, and a real `boldcast serve` in front of it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import requests
from prometheus_client.parser import text_string_to_metric_families

import boldcast
from boldcast.media.writing import AudioTrack, VideoTrack, write_media
from studies import TR, fit_here, write_table, write_words

ARROW = "application/vnd.apache.arrow.stream"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if result := check():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"not within {seconds} s")


@dataclass
class Server:
    url: str
    process: psutil.Popen
    headers: dict

    def get(self, path, **options):
        return requests.get(self.url + path, **{"headers": self.headers, "timeout": 120} | options)

    def post(self, model, task="encode", headers=None, **options):
        url = f"{self.url}/v1/models/{model}/{task}"
        return requests.post(url, headers=self.headers | (headers or {}), timeout=180, **options)

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        found = [sample for family in families for sample in family.samples]
        return [one for one in found if one.name == f"boldcast_serve_{name}" and labels.items() <= one.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def replicas(self, deployment):
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error):
                if f"ServeReplica:boldcast:{deployment}" in " ".join(child.cmdline()):
                    found.append(child)
        return found


@contextmanager
def running_server(home, token="", env=None, **settings):
    port = free_port()
    command = [Path(sys.executable).with_name("boldcast"), "serve", "--port", str(port)]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    environment = os.environ | {"BOLDCAST_HOME": str(home), "BOLDCAST_TOKEN": token} | (env or {})
    with tempfile.NamedTemporaryFile("a") as log:
        process = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        try:
            eventually(lambda: process.poll() is not None or "Serving at" in Path(log.name).read_text())
            assert process.poll() is None, Path(log.name).read_text()
            yield Server(f"http://127.0.0.1:{port}", process, {"Authorization": f"Bearer {token}"} if token else {})
        finally:
            if process.poll() is None:
                process.terminate()
                process.wait(120)


def register(job, folder):
    """Fitted in this process first, so that the run needs no Ray."""
    fit_here(job)
    boldcast.run(job, Path(folder) / "results")


def as_arrow(matrices, **options):
    table = pa.table(
        {name: pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]) for name, rows in matrices.items()}
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def from_arrow(content):
    column = pa.ipc.open_stream(content).read_all()["bold"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1)


def write_stimulus(stem, rows, seed=0):
    """A film whose brightness and loudness change with each TR, with words and a pulse. Returns files and levels."""
    random = np.random.default_rng(seed)
    levels = random.uniform(0.1, 0.9, (rows, 2))
    tracks = {"video": stem.with_suffix(".mp4"), "words": stem.with_suffix(".tsv"), "signal": stem.with_suffix(".csv")}
    pictures = [np.full((36, 64, 3), 255 * level, np.uint8) for level in levels[:, 0].repeat(int(2 * TR))]
    sound = levels[:, 1].repeat(int(8000 * TR)) * np.sin(np.arange(rows * 8000 * TR) / 3)
    write_media(tracks["video"], VideoTrack(enumerate(pictures), (36, 64), Fraction(2)), AudioTrack(sound[None], 8000))
    onsets = np.sort(random.uniform(0, rows * TR - 1, 2 * rows)).round(2)
    write_words(tracks["words"], [(random.choice(["rain", "fell", "slowly"]), at, at + 0.25) for at in onsets])
    pulse = np.column_stack([np.arange(4 * rows) * TR / 4, random.normal(size=4 * rows)])
    np.savetxt(tracks["signal"], pulse, "%.4f", ",", header="time,pulse", comments="")
    return tracks, levels


def film_study(root, features, models, targets=12, rows=30):
    """Even targets follow brightness, and odd ones loudness. Returns a job."""
    root.mkdir(parents=True, exist_ok=True)
    stimuli, runs = [], []
    for number in range(3):
        tracks, levels = write_stimulus(root / f"s{number}", rows, number)
        noise = np.random.default_rng(number).normal(scale=0.02, size=(rows, targets))
        np.save(root / f"s{number}.npy", np.tile(levels, targets // 2) + noise)
        stimuli.append({"stimulus": f"s{number}"} | {track: path.name for track, path in tracks.items()})
        runs.append({"subject": "01", "run": number, "bold": f"s{number}.npy", "tr": TR, "stimulus": f"s{number}"})
    write_table(root / "stimuli.tsv", stimuli)
    write_table(root / "runs.tsv", runs)
    study = {"root": str(root)}
    return {"name": "film", "study": study, "features": features, "split": {"test": ["s2"]}, "models": models}
