"""The HTTP contract, against one real server without a token."""

import http.client
import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from boldcast.media.writing import AudioTrack, write_media
from boldcast.models.kinds import KINDS
from boldcast.registry.versions import promote
from registered import open_client
from served import ARROW, as_arrow, eventually, from_arrow, running_server, write_stimulus
from studies import TR

pytestmark = pytest.mark.slow
RIDGE, DECODER = "planted-ridge-01", "planted-noema-01"


@pytest.fixture(scope="module")
def server(lab):
    with running_server(lab.home, max_models=3, max_upload_mb=2, max_seconds=600) as server:
        yield server


def as_json(features):
    return {"features": {name: rows.tolist() for name, rows in features.items()}}


def files_of(tracks):
    return {track: (path.name, path.read_bytes()) for track, path in tracks.items()}


def bold_of(reply):
    assert reply.status_code == 200, reply.text
    return np.array(reply.json()["bold"], np.float32)


def assert_refused(reply, status, cause):
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


@pytest.mark.parametrize("kind", KINDS)
def test_served_output_equals_offline_output(server, lab, kind):
    offline = lab.load(name := f"planted-{kind}-01")
    if offline.is_decoder:
        expected = offline.decode(lab.bold(), TR, top=3)
        reply = server.post(name, "decode", json={"bold": lab.bold().tolist(), "tr": TR, "top": 3}).json()
        plain = pl.DataFrame([{"time": step["time"]} | one for step in reply["steps"] for one in step["segments"]])
        assert reply["candidates"] == {"segments": 4 * 60, "stimuli": ["s0", "s1", "s2", "s3"]}
        body = as_arrow({"bold": lab.bold()})
        binary = server.post(name, "decode", {"Content-Type": ARROW}, data=body, params={"tr": TR, "top": 3})
        for served in (plain, pl.DataFrame(pa.ipc.open_stream(binary.content).read_all())):
            assert served.drop("cosine").rows() == expected.drop("cosine").rows()
            np.testing.assert_allclose(served["cosine"], expected["cosine"], atol=1e-5)
    else:
        plain = server.post(name, json=as_json(lab.features()))
        binary = server.post(name, headers={"Content-Type": ARROW}, data=as_arrow(lab.features()))
        np.testing.assert_allclose(bold_of(plain), offline.predict(features=lab.features()), atol=1e-5)
        np.testing.assert_array_equal(from_arrow(binary.content), bold_of(plain))
        reply = plain.json()
    assert (reply["model"], reply["version"], reply["tr"]) == (name, offline.version, TR)
    assert binary.headers["X-Boldcast-Version"] == str(offline.version)
    assert server.total("loaded_versions", model=name) == 1 <= server.total("loaded_versions") <= 3


def test_uploads_equal_offline_output_and_leave_nothing_behind(server, lab):
    stored = {path for folder in ("features", "facts") for path in (lab.home / folder).rglob("*")}
    named = bold_of(server.post("film-all-01", files=files_of(lab.clip)))
    unnamed = [("file", file) for file in files_of(lab.clip).values()]
    as_npy = server.post("film-all-01", headers={"Accept": "application/x-npy"}, files=unnamed)
    assert stored == {path for folder in ("features", "facts") for path in (lab.home / folder).rglob("*")}
    np.testing.assert_allclose(named, lab.load("film-all-01").predict(**lab.clip), atol=1e-5)
    np.testing.assert_array_equal(np.load(io.BytesIO(as_npy.content)), named)
    assert np.corrcoef(named[:, 0], lab.levels[:, 0])[0, 1] > 0.95


def test_a_prediction_from_files_has_its_tail_unless_that_is_declined(server, lab):
    files = files_of({"video": lab.clip["video"]})
    whole = bold_of(server.post("film-late-01", files=files))
    assert len(whole) == 6 + 2
    np.testing.assert_allclose(whole, lab.load("film-late-01").predict(lab.clip["video"]), atol=1e-5)
    for said in ("data", "params"):
        reply = server.post("film-late-01", files=files, **{said: {"tail": "false"}})
        np.testing.assert_allclose(bold_of(reply), whole[:6], atol=1e-5)


def test_a_missing_track_needs_allow_missing(server, lab):
    files = files_of({"video": lab.clip["video"]})
    assert_refused(server.post("film-all-01", files=files), 422, "text (words)")
    expected = lab.load("film-all-01").predict(lab.clip["video"], allow_missing=True)
    for said in ("data", "params"):
        reply = server.post("film-all-01", files=files, **{said: {"allow_missing": "true"}})
        np.testing.assert_allclose(bold_of(reply), expected, atol=1e-5)


def test_models_share_a_network_and_uploads_in_one_batch_get_their_own_answers(server, lab, tmp_path):
    clips = [write_stimulus(tmp_path / f"c{seed}", 3 + seed, seed)[0]["video"] for seed in range(4)]
    (broken := tmp_path / "broken.mp4").write_bytes(clips[0].read_bytes()[:900])
    asked = [*zip(["film-heard-01", "film-both-01"] * 2, clips, strict=True), ("film-both-01", broken)]
    with ThreadPoolExecutor(5) as threads:
        replies = list(threads.map(lambda ask: server.post(ask[0], files=files_of({"video": ask[1]})), asked))
    assert_refused(replies.pop(), 422, "broken.mp4 cannot be decoded")
    for (model, clip), reply in zip(asked, replies, strict=False):
        np.testing.assert_allclose(bold_of(reply), lab.load(model).predict(clip), atol=1e-3)
    assert server.total("loaded_networks") == 1
    assert server.total("batch_size_sum") > server.total("batch_size_count")


GOOD = [[0.5] * 6] * 3


@pytest.mark.parametrize(
    ("model", "task", "body", "status", "cause"),
    [
        ("planted-rigde-01", "encode", {"features": {"a": GOOD}}, 404, "did you mean 'planted-ridge-01'"),
        (f"{RIDGE}@best", "encode", {"features": {"a": GOOD}}, 404, "no alias 'best'"),
        (f"{RIDGE}/9", "encode", {"features": {"a": GOOD}}, 404, "no version '9'"),
        (RIDGE, "encode", {"features": {"a": GOOD, "b": [[1, 2]] * 3}}, 422, "needs (rows, 6)"),
        (RIDGE, "encode", {"features": {"a": GOOD, "b": GOOD[:2]}}, 422, "2, 3 rows"),
        (RIDGE, "encode", {"features": {"a": GOOD, "b": [[1] * 6, [1]]}}, 422, "equal length"),
        (RIDGE, "encode", {"features": {"a": GOOD, "b": [[np.nan] * 6] * 3}}, 422, "NaN or null in row 0"),
        (RIDGE, "encode", {"features": {"a": GOOD, "b": [[1e300] * 6] * 3}}, 422, "infinite or huge"),
        (RIDGE, "encode", {"features": {"a": GOOD, "b": [["1"] * 6] * 3}}, 422, "features.b.0.0"),
        (RIDGE, "encode", {"features": {"a": GOOD}}, 422, "allow_missing"),
        (RIDGE, "encode", {"features": {"a": GOOD * 101, "b": GOOD * 101}}, 413, "lasts 606 s"),
        (RIDGE, "encode", {"video": "clip.mp4"}, 422, "video: Extra inputs"),
        (RIDGE, "encode", "{", 400, "Invalid JSON"),
        (RIDGE, "decode", {"bold": GOOD, "tr": TR}, 422, "is an encoder"),
        (DECODER, "encode", {"features": {"a": GOOD}}, 422, "is a decoder"),
        (DECODER, "decode", {"bold": GOOD, "tr": TR}, 422, "needs (rows, 8)"),
        (DECODER, "decode", {"bold": [[1] * 8] * 20}, 422, "tr is missing"),
        (DECODER, "decode", {"bold": [[1] * 8] * 20, "tr": 1}, 422, "TR of 2 s"),
        (DECODER, "decode", {"bold": [[1] * 8] * 20, "tr": TR}, 422, "constant"),
        (DECODER, "decode", {"bold": [[1] * 7 + [None]] * 20, "tr": TR}, 422, "NaN or null"),
    ],
)
def test_bad_json_is_refused_with_its_cause(server, model, task, body, status, cause):
    text = body if isinstance(body, str) else json.dumps(body)
    assert_refused(server.post(model, task, {"Content-Type": "application/json"}, data=text), status, cause)


def test_bad_uploads_are_refused_with_their_cause(server, lab, tmp_path):
    def upload(**files):
        return server.post("film-all-01", files=files, params={"allow_missing": True})

    assert_refused(upload(video=("noise.mp4", os.urandom(5000))), 422, "noise.mp4 cannot be decoded")
    assert_refused(upload(file=("empty.wav", b"")), 422, "empty.wav is empty")
    assert_refused(upload(words=("w.tsv", b"word\tonset\nhi\t1\n")), 422, "w.tsv has no column offset")
    assert_refused(upload(signal=("s.parquet", b"no table")), 422, "cannot be read")
    assert_refused(upload(words=("w.tsv", b"word\tonset\toffset\nhi\t900\t901\n")), 413, "lasts 90")
    write_media(tmp_path / "long.flac", audio=AudioTrack(np.zeros((1, 8000 * 700)), 8000, "flac"))
    assert_refused(upload(audio=("long.flac", (tmp_path / "long.flac").read_bytes())), 413, "lasts 700 s")
    assert_refused(server.post(RIDGE, headers={"Content-Type": "video/mp4"}, data=b"1"), 415, "video/mp4")
    assert_refused(server.post(RIDGE, headers={"Content-Type": "multipart/form-data"}, data=b"1"), 400, "form")


def test_an_oversized_body_is_refused_before_it_has_all_arrived(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", f"/v1/models/{RIDGE}/encode", headers={"Content-Length": 2**40, "Content-Type": ARROW})
    assert connection.getresponse().status == 413
    connection.close()
    unstated = (b" " * 2**16 for _ in range(48))
    assert_refused(server.post(RIDGE, headers={"Content-Type": "application/json"}, data=unstated), 413, "2 MB")


def test_no_request_makes_it_read_a_path(server, lab, tmp_path):
    film = lab.clip["video"]
    for text in (str(film), f"{server.url}/health"):
        assert_refused(server.post("film-seen-01", files={"video": (None, text)}), 422, "no path or URL")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\n{film}\n#EXT-X-ENDLIST\n"
    assert_refused(server.post("film-seen-01", files={"video": ("a.m3u8", playlist)}), 422, "cannot be decoded")
    with h5py.File(tmp_path / "pulse.h5", "w") as file:
        file["data"] = np.zeros(50)
    assert_refused(server.post("film-all-01", files=files_of({"signal": tmp_path / "pulse.h5"})), 415, "pulse.h5")
    assert server.get(f"/v1/models/{lab.root / 'cortex'}").status_code == 404
    assert server.post("film-seen-01", files={"video": (str(tmp_path / "x.mp4"), film.read_bytes())}).ok
    assert not (tmp_path / "x.mp4").exists()


def test_without_a_token_other_hosts_and_sites_are_refused(server):
    assert server.get("/v1/models", headers={"Origin": server.url}).ok
    for header in ({"Host": "lab.invalid"}, {"Origin": "http://lab.invalid"}):
        assert_refused(server.get("/v1/models", headers=header), 403, "BOLDCAST_TOKEN")


def test_moving_an_alias_under_load_fails_no_request(server, lab, monkeypatch):
    monkeypatch.setenv("BOLDCAST_HOME", str(lab.home))
    expected = {version: lab.load(f"{RIDGE}/{version}").predict(features=lab.features()) for version in (1, 2)}
    assert not np.allclose(*expected.values(), atol=1e-2)
    promote(open_client(), RIDGE, "1", "champion")
    versions, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            reply = server.post(f"{RIDGE}@champion", json=as_json(lab.features()))
            np.testing.assert_allclose(bold_of(reply), expected[reply.json()["version"]], atol=1e-5)
            versions.append(reply.json()["version"])

    with ThreadPoolExecutor(3) as threads:
        clients = [threads.submit(keep_asking) for _ in range(3)]
        try:
            eventually(lambda: 1 in versions)
            promote(open_client(), RIDGE, "2", "champion")
            eventually(lambda: versions[-20:] == [2] * 20)
        finally:
            done.set()
    assert [client.result() for client in clients] == [None] * 3
    listed = {model["name"]: model for model in server.get("/v1/models").json()["models"]}
    assert (listed[RIDGE]["aliases"], listed[DECODER]["task"]) == ({"champion": 2}, "decode")


def test_metrics_count_requests_and_errors(server, lab):
    def counts():
        return np.array(
            [
                server.total("requests_total", endpoint="encode", model=RIDGE, status="200"),
                server.total("request_seconds_count", model=RIDGE),
                server.total("errors_total", status="422"),
            ]
        )

    before = counts()
    for features in (lab.features(), lab.features(), {"a": lab.features()["a"]}):
        server.post(RIDGE, json=as_json(features))
    assert (counts() - before).tolist() == [2, 3, 1]
    assert [sample.value for sample in server.samples("queue_depth") + server.samples("extraction_queue_depth")] == [
        0,
        0,
    ]


def test_schemathesis_finds_no_fault(server, tmp_path):
    choices = json.dumps([RIDGE, DECODER, "film-all-01", "film-cortex-01"])
    (tmp_path / "schemathesis.toml").write_text(
        f"[dictionaries.models]\nvalues = {choices}\n"
        '[parameters]\n"path.model" = {dictionary = "models", probability = 0.8}\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    # A body that fits the schema can still misfit the model, so a 422 for it is no fault.
    command += ["--exclude-checks=positive_data_acceptance", "--max-examples=40", "--generation-deterministic"]
    command += ["--phases=coverage,fuzzing", "--request-timeout=120", "--suppress-health-check=all"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert server.total("errors_total", status="500") == 0
