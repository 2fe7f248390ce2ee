"""Make the README's screenshot and animation from the running dashboard: python -m docs.make_pictures"""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Locator, Page

from benchmarks.visitors import PATIENCE, chromium, running_server

FOLDER = Path(__file__).parent / "pictures"
SCREEN = (1440, 900)
ANIMATION = (1120, 700)
SETTLED = """() => document.querySelector('[data-test-script-state="notRunning"] .st-key-page')
  && !document.querySelector('[data-stale="true"], [data-testid="stSkeleton"]')"""


class Camera:
    def __init__(self, page: Page, address: str):
        self.page, self.address = page, address
        self.frames: list[Image.Image] = []
        self.milliseconds: list[int] = []

    def open(self, path: str) -> None:
        self.page.goto(f"http://{self.address}/{path}")
        self.settle()

    def settle(self) -> None:
        self.page.wait_for_timeout(500)
        self.page.wait_for_function(SETTLED, timeout=PATIENCE * 1000)
        self.page.wait_for_timeout(1500)

    def shoot(self, milliseconds: int) -> None:
        frame = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        self.frames.append(frame.resize(ANIMATION, Image.Resampling.LANCZOS))
        self.milliseconds.append(milliseconds)

    def sweep(self, target: Locator, start: float, end: float, steps: int, drag: bool = False) -> None:
        """Move the pointer across `target`, between two shares of its width."""
        box = target.bounding_box()
        assert box is not None
        for step, share in enumerate(np.linspace(start, end, steps)):
            self.page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
            if drag and not step:
                self.page.mouse.down()
            self.page.wait_for_timeout(200)
            self.shoot(900 if step == steps - 1 else 280)
        if drag:
            self.page.mouse.up()
            self.settle()


def tour(camera: Camera) -> None:
    page = camera.page
    camera.open("")
    page.screenshot(path=FOLDER / "inspect.png")
    camera.shoot(1200)
    camera.sweep(page.locator(".story .map .panel").first, 0.2, 0.8, 6)
    camera.open("diagnose")
    camera.sweep(page.get_by_role("slider").first, 0.7, 0.39, 6, drag=True)
    camera.open("diagnose?image=5&detector=malcom-fused")
    camera.shoot(2600)
    camera.open("what-if")
    camera.sweep(page.get_by_role("slider").first, 0.01, 0.8, 9, drag=True)
    camera.open("learn?lesson=averaging")
    camera.sweep(page.get_by_role("slider").first, 0.01, 0.99, 7, drag=True)


def main() -> None:
    with running_server([], {}) as server, chromium() as browser:
        camera = Camera(browser.new_page(viewport={"width": SCREEN[0], "height": SCREEN[1]}), server.address)
        tour(camera)
    first, *rest = (frame.quantize(255, Image.Quantize.FASTOCTREE) for frame in camera.frames)
    first.save(FOLDER / "tour.gif", save_all=True, append_images=rest, duration=camera.milliseconds, loop=0)


if __name__ == "__main__":
    main()
