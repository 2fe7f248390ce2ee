"""What a visitor clicks or types holds, also while a job is listed and the answers come late."""

import pytest
from playwright.sync_api import expect

# A job runs for as long as the file `busy` exists.
BUSY = """
import itertools, time
from pathlib import Path
from malcom_dashboard import jobs, navigation

def work(report):
    for done in itertools.takewhile(lambda _: Path("busy").exists(), itertools.count()):
        report("Counting", done, 100_000)
        time.sleep(0.05)

def draw_menu(path, draw=navigation.draw_menu):
    if Path("busy").exists():
        jobs.start("busy", "Slow work", work, keep=False)
    draw(path)

navigation.draw_menu = draw_menu
"""
# The server's messages arrive `window.lag` milliseconds late, as from a busy machine.
LAG = """
const listen = WebSocket.prototype.addEventListener;
WebSocket.prototype.addEventListener = function (kind, hear) {
  listen.call(this, kind, kind === "message" ? (event) => setTimeout(hear, window.lag, event) : hear);
};
"""
LAG_MS = 1000


@pytest.fixture(scope="module")
def busy(start_server):
    with start_server(prelude=BUSY) as server:
        yield server


def test_no_click_in_debug_is_undone_while_a_job_runs(busy, new_tab):
    (running := busy.log.parent / "busy").touch()
    tab = new_tab(busy)
    tab.context.add_init_script(LAG)
    page = tab.open("debug", view="classes").page
    step = page.locator(".st-key-job-corner .job-step")
    expect(step).not_to_have_text(step.inner_text())
    page.evaluate(f"window.lag = {LAG_MS}")

    def settle():
        page.wait_for_timeout(2 * LAG_MS)
        tab.settle()

    def show(title):
        page.get_by_role("radio", name=title).click()

    for title, view in [
        ("What changed", "changes"),
        ("Whole network", "network"),
    ]:
        with tab.rerun():
            show(title)
        settle()
        assert tab.params["view"] == view
        expect(page.locator(f".st-key-debug-{view}")).to_be_visible()
        expect(step).to_contain_text("Counting")

    image = tab.thumbnails("images").nth(3).get_attribute("data-id")
    ended = tab._ended_on_server
    tab.thumbnails("images").nth(3).click()
    tab._wait_until(lambda: tab._ended_on_server > ended)
    show("What changed")  # before the answer to the first click has arrived
    running.unlink()
    expect(step).to_have_count(0)
    settle()
    assert (tab.params["view"], tab.params["image"]) == ("changes", image)


def test_a_typed_architecture_is_kept_when_the_box_is_left(busy, new_tab):
    tab = new_tab(busy).open("your-data")
    box = tab.page.get_by_role("combobox", name="Architecture")
    for name, leave in [
        ("timm:resnet18", lambda: tab.page.keyboard.press("Tab")),
        ("resnet-20", lambda: tab.page.keyboard.press("Tab")),
        ("resnet-8", tab.page.locator(".page-title").click),
    ]:
        if not box.is_visible():
            tab.page.get_by_text("Optional: your own network").click()
        box.click()
        box.fill(name)
        expect(tab.page.get_by_role("option", name=name).first).to_be_visible()
        with tab.rerun():
            leave()
        expect(box).to_have_value(name)
    tab.open("your-data")
    expect(tab.page.locator(".st-key-own-architecture input")).to_have_value(name)
