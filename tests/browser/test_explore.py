"""`malcom.explore` on a model and tensors in memory."""

import base64
import io
import time

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.browser.conftest import PATIENCE

SCRIPT = """
import pathlib, time, torch, malcom
from tests.core.toys import make_model, static, stripes

glare = 1.5 + static(30)  # brighter than white
arguments = make_model(), stripes(120, 0), stripes(90, 1)
options = dict(ood={"Glare": glare}, mean=0, std=1, port=0, open_browser=False)
"""


def test_blocking_until_interrupted(start_server, new_tab):
    script = SCRIPT + "malcom.explore(*arguments, **options)\nprint('returned')\nraise SystemExit"
    with start_server(prelude=script) as server:
        tab = new_tab(server).open(menu="image")
        expect(tab.page.locator(".st-key-verdict")).to_contain_text("MALCOM fused flags it")
        expect(tab.thumbnails("images")).to_have_count(30)
        tab.go_to_new_pictures()
        tab.page.get_by_role("button", name="Try some examples").click()
        card = tab.page.locator(".verdict-card")
        expect(card).to_contain_text("Glare", timeout=PATIENCE)
        tab.page.get_by_role("checkbox", name="Heat").uncheck()
        drawn = base64.b64decode(tab.page.locator(".heat-figure img").get_attribute("src").split(",")[1])
        assert np.all(
            np.asarray(Image.open(io.BytesIO(drawn)).convert("RGB")) == 255
        )  # and not wrapped round
        tab.settle()
        assert "returned" not in server.log.read_text()
    assert "returned" in server.log.read_text()


def test_without_blocking_until_stopped(start_server, new_tab, tmp_path):
    script = SCRIPT + (
        "running = malcom.explore(*arguments, block=False, name='In memory', **options)\n"
        f"while not pathlib.Path({str(tmp_path / 'stop')!r}).exists(): time.sleep(0.1)\n"
        # It waits for the fixture's Ctrl+C, which would otherwise break into Python's own exit.
        "try:\n  running.stop()\n  print(running, flush=True)\n  time.sleep(600)\n"
        "except KeyboardInterrupt:\n  raise SystemExit"
    )
    with start_server(prelude=script) as server:
        tab = new_tab(server).open("inspect", set="test", image=3)
        expect(tab.page.locator(".st-key-verdict")).to_contain_text("rightly")
        expect(tab.page.get_by_role("combobox", name="Model and data")).to_have_value("In memory")
        (tmp_path / "stop").touch()
        deadline = time.monotonic() + 60
        while "stopped" not in server.log.read_text():
            assert time.monotonic() < deadline
            time.sleep(0.1)
