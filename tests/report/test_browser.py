import csv
import shutil

import pytest

from boldcast.report.page import report
from planted_results import add_geometry, parcellation, planted_results

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
MARKUP = "<b id=added>$x^$ & 脳</b><script>document.title='ran'</script>"
FORMULA, LONG = "=1+1", "_" + "long" * 40


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward") / "out"
    encoders = [(MARKUP, "base", 0.3), (FORMULA, "base", 0.2), (FORMULA, f"{MARKUP}=x", 0.1), (LONG, "base", 0.1)]
    subjects, targets = ["../01", "@02"], [f"{name}_{n}" for name in ("a" + MARKUP, "b\x07") for n in range(4)]
    planted_results(
        folder, encoders, [("-decoder", "base", 0.3)], subjects, targets, [FORMULA, LONG], [MARKUP, "+new"],
        everything=True, name=MARKUP, words=f"{FORMULA} {MARKUP}",
    )  # fmt: skip
    add_geometry(folder, dict.fromkeys(subjects, parcellation(len(targets), 8)))
    report([folder])
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as started:
        yield started


@pytest.mark.slow
@pytest.mark.parametrize(("width", "height"), [(1280, 720), (360, 740)])
def test_the_page_stands_alone_fits_the_screen_and_shows_names_as_text(browser, awkward, tmp_path, width, height):
    address = (alone := tmp_path / "alone.html").as_uri()
    shutil.copy(awkward / "report.html", alone)
    page, requested, complaints = browser.new_page(viewport={"width": width, "height": height}, offline=True), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert [url for url in requested if not url.startswith("data:")] == [address] and complaints == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) > 25 and min(widths) > 0
    best = page.locator(".best strong").first
    assert best.inner_text() == MARKUP and best.bounding_box()["y"] < height
    assert page.locator("#added, script").count() == 0 and page.title().startswith(MARKUP)
    assert f"{FORMULA} {MARKUP}" in page.locator("#retrieval table").first.inner_text()
    page.get_by_role("link", name="Brain maps").click()
    assert abs(page.locator("#brain-maps h2").bounding_box()["y"]) < 100


@pytest.mark.slow
def test_names_stay_text_in_the_saved_files(awkward):
    assert [path.name for path in awkward.parent.iterdir()] == ["out"]
    assert len(list(awkward.glob("maps/*/*/r.nii.gz"))) == 8
    cells = set()
    for path in awkward.glob("figures/*.tsv"):
        with path.open(newline="", encoding="utf-8") as file:
            cells |= {cell for row in csv.reader(file, delimiter="\t") for cell in row}
    assert {"'" + FORMULA, "'@02", "'+new", "'-decoder"} <= cells
    assert [cell for cell in cells if cell.startswith(("=", "+", "@", "-d", "''"))] == []
    assert not any("<script" in path.read_text(encoding="utf-8") for path in awkward.glob("figures/*.svg"))
