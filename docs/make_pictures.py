"""Make the README's pictures: python -m docs.make_pictures"""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from playwright.sync_api import Locator, Page
from skimage import data

import malcom
from benchmarks.visitors import PATIENCE, chromium, running_server
from malcom.analysis.heat_maps import Picture, heat_map
from malcom.data.defects import add_defect

FOLDER = Path(__file__).parent / "pictures"
SCREEN = (1440, 900)
ANIMATION = (1120, 700)
WALL = """detector = "patch-knn"
model = { architecture = "timm:resnet18.a1_in1k", size = 160 }
data = { train = "train.npy", test = "test.npy" }
"""
SLEEVES = [(0.22, 0.3), (0.34, 0.16), (0.66, 0.16), (0.78, 0.3)]
BODY = [(0.37, 0.2), (0.37, 0.86), (0.5, 0.86), (0.5, 0.2), (0.63, 0.2), (0.63, 0.86)]
SCRIBBLE = [(0.3, 0.3), (0.7, 0.4), (0.3, 0.52), (0.7, 0.64), (0.3, 0.76)]
SETTLED = """() => document.querySelector('[data-test-script-state="notRunning"] .st-key-page')
  && !document.querySelector('[data-stale="true"], [data-testid="stSkeleton"], .chart[aria-busy=true]')"""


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
        target.scroll_into_view_if_needed()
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

    def draw(self, tools: list[str], points: list[tuple[float, float]], pause: int) -> None:
        """Press the pad's `tools`, and draw through `points`, which are shares of its sides."""
        for tool in tools:
            self.page.get_by_role("button", name=tool, exact=True).click()
        box = self.page.locator("[data-role=pad]").bounding_box()
        assert box is not None
        for step, (x, y) in enumerate(points, 1):
            self.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if step == 1:
                self.page.mouse.down()
                continue
            self.page.locator("[data-role=verdict][aria-busy=false]").wait_for()
            self.page.wait_for_timeout(200)
            self.shoot(pause if step == len(points) else 350)
        self.page.mouse.up()


def tour(camera: Camera) -> None:
    page = camera.page
    camera.open("inspect?view=draw")
    camera.draw(["A blank sheet", "Thick brush"], SLEEVES, 350)
    camera.draw([], BODY, 2000)
    camera.draw(["White", "Thin brush"], SCRIBBLE, 2400)
    camera.open("")
    page.screenshot(path=FOLDER / "inspect.png")
    camera.shoot(1200)
    camera.sweep(page.locator(".story .map .panel").first, 0.2, 0.8, 6)
    camera.open("inspect?view=why")
    camera.shoot(2600)
    camera.open("inspect?view=what-if&set=test&order=typical")
    camera.sweep(page.get_by_role("slider").first, 0.01, 0.8, 9, drag=True)
    camera.open("compare?view=threshold")
    camera.sweep(page.get_by_role("slider").first, 0.7, 0.39, 6, drag=True)
    camera.open("learn?lesson=averaging")
    camera.sweep(page.get_by_role("slider").first, 0.01, 0.99, 7, drag=True)


def map_picture(camera: Camera) -> Image.Image:
    """The default pair's map beside its grid. The images of its OOD sets have no class, and are grey."""
    camera.open("collection?colour=class")
    camera.page.locator(".map[aria-busy=false]").wait_for(timeout=PATIENCE * 1000)
    shot = Image.open(io.BytesIO(camera.page.locator(".st-key-page").screenshot())).convert("RGB")
    return ImageOps.expand(shot, 16, "white")


def heat_strip() -> Image.Image:
    """A good piece of a CC0 photograph of a brick wall and two spoilt ones, each beside its heat map."""
    wall, rng, side = np.dstack([data.brick()] * 3), np.random.default_rng(0), 160

    def pieces(top: int, count: int) -> list[np.ndarray]:
        """Each role has a band of the photograph to itself."""
        return [wall[top : top + side, left : left + side] for left in np.linspace(0, 350, count, dtype=int)]

    new = pieces(350, 3)
    new[1:] = [add_defect(new[1], "scratch", rng)[0], add_defect(new[2], "spot", rng)[0]]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "train.npy"), pieces(0, 40))
        np.save(Path(folder, "test.npy"), pieces(175, 40))
        (pair_file := Path(folder, "wall.toml")).write_text(WALL)
        detector = malcom.open_pair(pair_file).detector("patch-knn")
        maps = [heat_map(detector, Picture.of_pixels(pixels)) for pixels in new]
    shown = 2 * side
    strip = Image.new("RGBA", (6 * shown + 92, shown))
    for place, each in enumerate(maps):
        strip.paste(Image.fromarray(each.picture.original), (left := (2 * shown + 44) * place, 0))
        strip.paste(Image.fromarray(each.overlay()), (left + shown + 4, 0))
    return strip


def main() -> None:
    heat_strip().save(FOLDER / "heat.png", optimize=True)
    with running_server([], {}) as server, chromium() as browser:
        camera = Camera(browser.new_page(viewport={"width": SCREEN[0], "height": SCREEN[1]}), server.address)
        map_picture(camera).save(FOLDER / "map.png", optimize=True)
        tour(camera)
    first, *rest = (frame.quantize(255, Image.Quantize.FASTOCTREE) for frame in camera.frames)
    first.save(FOLDER / "tour.gif", save_all=True, append_images=rest, duration=camera.milliseconds, loop=0)


if __name__ == "__main__":
    main()
