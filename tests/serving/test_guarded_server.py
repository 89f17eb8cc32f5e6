"""The page, the token, overload and faults, against one real server with a token."""

import http.client
import shutil

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from served import ARROW, as_arrow, eventually, free_port, from_arrow, running_server
from studies import TR

pytestmark = pytest.mark.slow
TOKEN, RIDGE = "a-token-for-the-tests", "planted-ridge-01"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
# Red less blue, over each half of the canvas.
WARMTH = """canvas => [0, 1].map(half => {
    const {data} = canvas.getContext("2d").getImageData(half * canvas.width / 2, 30, canvas.width / 2, canvas.height);
    return data.reduce((sum, value, at) => sum + value * [1, 0, -1, 0][at % 4], 0);
})"""
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def server(lab):
    with running_server(lab.home, TOKEN, {"http_proxy": f"http://127.0.0.1:{free_port()}"}, max_requests=4) as server:
        yield server


@pytest.fixture
def page(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(base_url=server.url)
        faults = []
        page.route(lambda url: not url.startswith(server.url), lambda route: faults.append(route) or route.abort())
        page.on("pageerror", lambda error: faults.append(error))
        page.set_default_timeout(90_000)
        yield page
        assert faults == []


def sign_in(page, model):
    page.goto("/")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Use token").click()
    page.get_by_role("combobox").select_option(model)


def test_the_cortex_follows_a_dropped_clip(page, lab, tmp_path):
    sign_in(page, "film-cortex-01")
    page.evaluate(DROP, ["clip.mp4", list(lab.clip["video"].read_bytes())])
    expect(page.locator("#status")).to_contain_text("Predicted 6 rows with film-cortex-01, version 1")
    expect(page.locator("#clip")).to_be_visible()
    warmth = []
    for row in range(6):
        page.evaluate("time => document.querySelector('video').currentTime = time", (row + 0.5) * TR)
        expect(page.locator("#clock")).to_contain_text(f"row {row + 1} of 6")
        warmth.append(page.locator("#cortex").evaluate(WARMTH))
    for side in (0, 1):
        assert np.corrcoef(np.array(warmth)[:, side], lab.levels[:, side])[0, 1] > 0.95
    page.screenshot(path=tmp_path / "cortex.png")
    page.get_by_label("Time", exact=True).fill("1.5")
    page.get_by_role("button", name="Play").click()
    page.wait_for_function("() => document.querySelector('video').currentTime > 2.1")
    expect(page.locator("#clock")).not_to_contain_text("row 1 of")


def test_the_page_plays_on_through_the_response_after_the_clip(page, lab):
    sign_in(page, "film-late-01")
    page.evaluate(DROP, ["clip.mp4", list(lab.clip["video"].read_bytes())])
    expect(page.locator("#status")).to_contain_text("Predicted 8 rows")
    page.get_by_label("Time", exact=True).fill(f"{6 * TR - 0.5}")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#clock")).to_contain_text("row 8 of 8", timeout=15_000)
    page.get_by_label("Time", exact=True).fill("1")
    page.wait_for_function("() => document.querySelector('video').currentTime < 5")
    expect(page.locator("#clock")).not_to_contain_text("row 8 of 8")


def test_the_page_explains_refusals_and_draws_models_without_a_cortex(page, lab, tmp_path):
    sign_in(page, "film-all-01")
    assert "planted-noema-01" not in page.get_by_role("combobox").inner_text()
    page.evaluate(DROP, ["<i>bad.mp4", [1, 2, 3]])
    expect(page.locator("#status")).to_contain_text("<i>bad.mp4 cannot be decoded")
    page.locator("#files").set_input_files(lab.clip["words"])
    expect(page.locator("#status")).to_contain_text("light (video)")
    page.get_by_label("Predict without missing").check()
    expect(page.locator("#bars")).to_be_visible()
    expect(page.locator("#cortex")).to_be_hidden()
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#clock")).not_to_contain_text("row 1 of")
    page.screenshot(path=tmp_path / "bars.png")
    page.goto("/docs")
    expect(page.get_by_text("/v1/models/{model}/encode")).to_be_visible()


def test_the_token_guards_models_and_metrics(server):
    for path in ("/v1/models", f"/v1/models/{RIDGE}", "/metrics"):
        assert server.get(path).ok
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}):
            assert server.get(path, headers=headers).status_code == 401
    assert server.post(RIDGE, headers={"Authorization": ""}, json={}).status_code == 401
    assert server.get("/health", headers={}).json() == {"status": "ok"}


def ask(server, lab):
    return server.post(RIDGE, headers={"Content-Type": ARROW}, data=as_arrow(lab.features()))


@pytest.mark.parametrize(("senders", "size"), [(4, 100), (2, 2**29)])
def test_too_many_requests_or_bytes_get_a_503(server, lab, senders, size):
    connections = [http.client.HTTPConnection(server.url.removeprefix("http://")) for _ in range(senders)]
    for connection in connections:  # each announces a body, and stalls
        headers = server.headers | {"Content-Type": ARROW, "Content-Length": size}
        connection.request("POST", f"/v1/models/{RIDGE}/encode", headers=headers)
    eventually(lambda: server.total("queue_depth") == senders)
    reply = ask(server, lab)
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert "overloaded" in reply.json()["detail"] and server.get("/health").ok
    for connection in connections:
        connection.close()
    eventually(lambda: server.total("queue_depth") == 0)
    assert ask(server, lab).ok


def test_a_large_body_must_state_its_size(server):
    reply = server.post(RIDGE, headers={"Content-Type": ARROW}, data=(bytes(2**20) for _ in range(12)))
    assert (reply.status_code, "Content-Length" in reply.json()["detail"]) == (413, True)


def test_a_large_reply_and_a_small_body_that_arrives_slowly_are_whole(server, lab):
    bold = np.random.default_rng(0).normal(size=(3600, 8)).tolist()
    reply = server.post("planted-noema-01", "decode", json={"bold": bold, "tr": TR, "top": 100})
    assert len(reply.content) > 2**23 and len(reply.json()["steps"]) > 3590

    body, connection = as_arrow(lab.features()), http.client.HTTPConnection(server.url.removeprefix("http://"))
    headers = server.headers | {"Content-Type": ARROW, "Content-Length": len(body)}
    connection.request("POST", f"/v1/models/{RIDGE}/encode", body[:100], headers)
    eventually(lambda: server.total("queue_depth") == 1)
    connection.send(body[100:])
    assert connection.getresponse().read() == ask(server, lab).content


def test_killed_replicas_come_back(server, lab):
    before = from_arrow(ask(server, lab).content)
    (api,), (extractor,) = server.replicas("Api"), server.replicas("Extractors")
    api.kill()
    extractor.kill()
    eventually(lambda: server.post("film-seen-01", files={"video": ("a.mp4", lab.clip["video"].read_bytes())}).ok)
    np.testing.assert_array_equal(from_arrow(ask(server, lab).content), before)
    assert server.replicas("Api")[0].pid != api.pid


def test_a_port_in_use_is_refused(server, cli):
    assert "another --port" in cli("serve", "--port", server.url.rpartition(":")[2], status=2).stderr


def test_sigterm_stops_every_process(server):
    processes = server.process.children(recursive=True)
    server.process.terminate()
    assert server.process.wait(120) == 0

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(lambda: all(map(is_gone, processes)))
