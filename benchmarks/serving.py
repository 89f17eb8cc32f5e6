"""The server against `mlflow models serve`, an empty Ray Serve endpoint and bare extraction, and under steady load.

The clients run on the same cores as the servers. Bodies are built beforehand, and replies are read but not parsed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import requests
from urllib3 import encode_multipart_formdata

import boldcast
import empty_endpoint
from boldcast.devices import best_device
from boldcast.features.extraction import Models
from boldcast.serving.running import serving
from boldcast.store.home import Store
from films import write_film
from harness import print_header, print_row, scratch_folder, timed, verdict
from served import ARROW, as_arrow, eventually, film_study, free_port, register
from studies import planted_study

RIDGE, FILM = "planted-linear-01", "film-linear-01"
WIDTH, PARCELS = 128, 1000  # of each of two features, at five lags
CLIP_SECONDS = 20
JSON = "application/json"

Call = tuple[int, str, bytes, str]  # port, path, body, content type


def features(rows: int) -> dict[str, np.ndarray]:
    return dict(zip("ab", np.random.default_rng(0).standard_normal((2, rows, WIDTH), np.float32), strict=True))


def as_json(key: str, rows: int) -> bytes:
    return json.dumps({key: {name: values.tolist() for name, values in features(rows).items()}}).encode()


def encode_calls(port: int, rows: int, model: str = RIDGE) -> dict[str, Call]:
    path = f"/v1/models/{model}/encode"
    return {
        "JSON": (port, path, as_json("features", rows), JSON),
        "Arrow": (port, path, as_arrow(features(rows)), ARROW),
    }


def upload_call(port: int, clip: Path) -> Call:
    return port, f"/v1/models/{FILM}/encode", *encode_multipart_formdata({"video": (clip.name, clip.read_bytes())})


@contextmanager
def client(call: Call) -> Iterator[Callable[[], bytes]]:
    port, path, body, kind = call

    def ask() -> bytes:
        connection.request("POST", path, body, {"Content-Type": kind})
        reply = connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise RuntimeError(f"{reply.status}: {content[:200]!r}")
        return content

    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        yield ask


def once(call: Call) -> bytes:
    with client(call) as ask:
        return ask()


def rate(call: Call, clients: int = 4, seconds: float = 6) -> float:
    def keep_asking(until: float) -> int:
        with client(call) as ask:
            return sum(1 for _ in iter(lambda: time.perf_counter() < until and ask(), False))

    once(call)
    with ThreadPoolExecutor(clients) as threads:
        spent, count = timed(lambda: sum(threads.map(keep_asking, [time.perf_counter() + seconds] * clients)))
    return count / spent


def within(ratio: float, target: float) -> str:
    return f"{ratio:.2f}× (target within {target:g}×{'' if ratio <= target else ', not met'})"


@contextmanager
def mlflow_server() -> Iterator[int]:
    port, tools = free_port(), Path(sys.executable).parent
    store = f"sqlite:///{os.environ['BOLDCAST_HOME']}/mlflow/mlflow.db"
    command = [tools / "mlflow", "models", "serve", "-m", f"models:/{RIDGE}/1", "--env-manager", "local"]
    environment = os.environ | {"MLFLOW_TRACKING_URI": store, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    process = psutil.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)], env=environment, stdout=subprocess.DEVNULL
    )
    try:
        eventually(lambda: requests.get(f"http://127.0.0.1:{port}/ping").ok)
        yield port
    finally:
        for member in (*process.children(recursive=True), process):
            member.kill()


def throughput(port: int) -> None:
    calls = encode_calls(port, 500)
    with mlflow_server() as peer_port:
        call = (peer_port, "/invocations", as_json("inputs", 500), JSON)
        theirs, ours = json.loads(once(call))["predictions"], json.loads(once(calls["JSON"]))["bold"]
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        peer = rate(call)
    for name, call in calls.items():
        own = rate(call)
        case = f"500 TRs as {name}, 4 clients, against `mlflow models serve`"
        print_row([case, f"{own:.1f}/s", f"{peer:.1f}/s", verdict(own / peer, 5)])


def latency(port: int) -> None:
    calls = encode_calls(port, 10)
    with empty_endpoint.as_ray_ships_it() as stock_port, empty_endpoint.beside_ours():
        calls |= {"stock": (stock_port, "/empty", b"", JSON), "ours": (port, "/empty", b"", JSON)}
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(10):  # in turns, so that drift falls on all alike
            for name, call in calls.items():
                with client(call) as ask:
                    seconds[name] += [timed(ask)[0] for _ in range(100)][10:]
    medians = {name: 1000 * np.median(times) for name, times in seconds.items()}
    for peer, where in (("stock", "Ray Serve with its defaults"), ("ours", "our own faster proxy")):
        for name in ("JSON", "Arrow"):
            case, own, empty = (
                f"Median of 10 TRs as {name}, against an empty endpoint on {where}",
                medians[name],
                medians[peer],
            )
            print_row([case, f"{own:.2f} ms", f"{empty:.2f} ms", within(own / empty, 1.5)])


def clip(port: int, film: Path) -> None:
    needs, models, call = boldcast.load(FILM).requirements, Models(best_device(), 2), upload_call(port, film)

    def bare() -> float:
        with tempfile.TemporaryDirectory() as empty:
            catalogue = needs.catalogue({"video": film}, False, store := Store.at(Path(empty)))
            return timed(lambda: needs.fill(catalogue, models, store))[0]

    own, peer = np.median([(timed(lambda: once(call))[0], bare()) for _ in range(4)][1:], axis=0)
    case = f"A {CLIP_SECONDS} s clip, against decoding and X-CLIP and Whisper in one process"
    print_row([case, f"{own:.2f} s", f"{peer:.2f} s", within(own / peer, 1.2)])


def steady(port: int, film: Path, minutes: float) -> None:
    """One client each for small and large requests in both forms, and for uploads."""
    calls = [*encode_calls(port, 10).values(), *encode_calls(port, 500).values(), upload_call(port, film)]
    for call in calls:
        once(call)
    until = time.perf_counter() + 60 * minutes

    def keep_asking(call: Call) -> Counter[str]:
        counts: Counter[str] = Counter()
        with client(call) as ask:
            while time.perf_counter() < until:
                try:
                    counts["answered"] += bool(ask())
                except RuntimeError, OSError:
                    counts["failed"] += 1
        return counts

    with ThreadPoolExecutor(len(calls)) as threads:
        results, megabytes = threads.map(keep_asking, calls), []
        while time.perf_counter() < until:
            megabytes.append(sum(child.memory_full_info().pss for child in psutil.Process().children(True)) / 1e6)
            time.sleep(minutes)
        counts = sum(results, Counter())
    fifths = [np.median(part) for part in np.array_split(megabytes, 5)]
    memory = f"{', '.join(f'{fifth:,.0f}' for fifth in fifths)} MB in each fifth"
    outcome = f"{counts['failed']} errors; memory {fifths[-1] / fifths[1] - 1:+.1%} after the first fifth"
    print_row([f"{minutes:g} minutes of steady load", f"{counts['answered']:,} requests; {memory}", "", outcome])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = ["throughput", "latency", "clip", "steady"]
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--minutes", type=float, default=10, help="of steady load")
    options = parser.parse_args()
    for setting in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "BOLDCAST_TOKEN"):
        os.environ.pop(setting, None)
    with scratch_folder() as folder:
        register(planted_study(folder / "planted", rows=300, width=WIDTH, targets=PARCELS), folder)
        if {"clip", "steady"} & set(options.only):
            kinds = {"video": {"kind": "xclip"}, "audio": {"kind": "whisper", "model": "openai/whisper-base"}}
            register(film_study(folder / "film", kinds, {"linear": {"kind": "ridge"}}, PARCELS, rows=12), folder)
            film = write_film(folder / "clip.mkv", CLIP_SECONDS)
        with serving("127.0.0.1", port := free_port(), {}):
            print_header("Case", "boldcast", "Peer", "Result")
            work = {
                "throughput": lambda: throughput(port),
                "latency": lambda: latency(port),
                "clip": lambda: clip(port, film),
                "steady": lambda: steady(port, film, options.minutes),
            }
            for case in options.only:
                work[case]()


if __name__ == "__main__":
    main()
