"""The pad: in the exported file, opened from disk with the network off, and in the dashboard."""

import base64
import io
import re
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import malcom
from malcom_dashboard import engine
from tests.browser import phones
from tests.browser.photographs import as_file, photograph
from tests.browser.results import button, core_pair
from tests.browser.test_export import ODD, opened

SCORE_NOISE = 0.02
"""As docs/method.md states it, where a symbol may differ."""
ZIGZAG = [(0.2, 0.3), (0.8, 0.2), (0.15, 0.55), (0.85, 0.45), (0.15, 0.8)]
SLEEVES = [(0.22, 0.3), (0.34, 0.16), (0.66, 0.16), (0.78, 0.3)]
BODY = [(0.37, 0.2), (0.37, 0.86), (0.5, 0.86), (0.5, 0.2), (0.63, 0.2), (0.63, 0.86)]
PAINTED = "(all) => all.map((it) => it.toDataURL())"
NEXT_FRAME = "() => new Promise(requestAnimationFrame)"
SOLUTIONS = {
    "Sure, and flagged": (["Black", "Thin brush"], [[(0.38, 0.9), (0.4, 0.1), (0.6, 0.1), (0.62, 0.9)]]),
    "The smallest change": (
        ["White", "Thin brush"],
        [[(0.08, 0.45), (0.08, 0.95)], [(0.9, 0.5), (0.9, 0.9)]],
    ),
    "Forgery": (["Black", "Thick brush"], [SLEEVES, BODY]),
    "Disguise": (
        ["Black", "Thick brush"],
        [*([(x, 0), (x, 1)] for x in (0.1, 0.2, 0.8, 0.9)), "Medium brush", [(0.5, 0.35), (0.5, 1)]],
    ),
    "Only MALCOM": (["White", "Medium brush"], [[(0.1, 0.1), (0.9, 0.9), (0.1, 0.9)]]),
}


class Hand:
    """Draws on the pad of a `page`, by finger where the page has a touch screen and Playwright can."""

    def __init__(self, page):
        self.page, self.verdict = page, page.locator("[data-role=verdict]")
        self.card = page.locator("[data-role=challenge]")
        is_chromium = page.context.browser.browser_type.name == "chromium"
        can_touch = is_chromium and page.evaluate("navigator.maxTouchPoints")
        self.screen = can_touch and page.context.new_cdp_session(page)

    def score(self):
        expect(self.verdict).to_have_attribute("aria-busy", "false", timeout=180_000)
        self.page.evaluate(NEXT_FRAME)
        return float(self.verdict.get_attribute("data-score"))

    def given(self):
        """The picture as the network gets it."""
        self.score()
        (address,) = self.page.locator("[data-role=input]").evaluate_all(PAINTED)
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))[..., :1]

    def press(self, *names):
        for name in names:
            found = self.page.locator(".pad").get_by_role("button", name=name, exact=True)
            found.tap() if self.screen else found.click()
        return self.score()

    @contextmanager
    def drawing(self, points):
        (pad := self.page.locator("[data-role=pad]")).scroll_into_view_if_needed()
        box, mouse = pad.bounding_box(), self.page.mouse
        for at, point in enumerate(np.clip(points, 0.02, 0.98)):
            x, y = box["x"] + point[0] * box["width"], box["y"] + point[1] * box["height"]
            if self.screen:
                self._touch("touchMove" if at else "touchStart", {"x": x, "y": y})
            else:
                mouse.move(x, y)
                at or mouse.down()
        yield
        assert pad.bounding_box() == box
        self._touch("touchEnd") if self.screen else mouse.up()

    def draw(self, points):
        with self.drawing(points):
            self.page.evaluate(NEXT_FRAME)
        return self.score()

    def _touch(self, kind, *points):
        self.screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def photograph(self, file):
        self.page.locator(".pad input[type=file]").set_input_files(file)
        return self.given()

    def link(self, name):
        self.press(name)
        return self.page.get_by_role("textbox", name="Link", exact=True).input_value()


@pytest.fixture(scope="module")
def fashion(server):
    with pytest.MonkeyPatch.context() as patch:
        yield core_pair(server, patch)


@pytest.fixture(scope="module")
def file(fashion, tmp_path_factory):
    malcom.export(fashion, path := tmp_path_factory.mktemp("pad") / "fashion.html", images=1)
    return path


@contextmanager
def visiting(browser, file, link=None, **options):
    with opened(browser, file, **options) as page:
        page.goto(link or f"{file.as_uri()}#view=draw")
        (hand := Hand(page)).score()
        yield hand


def assert_is_the_cores(hand, pair):
    expected = engine.run(pair, hand.given(), 0.05)
    for name, verdict in expected["verdicts"].items():
        gauge = hand.page.locator(f"[data-detector={name}]")
        assert float(gauge.get_attribute("data-score")) == pytest.approx(verdict["score"], rel=SCORE_NOISE)
        expect(gauge).to_contain_text("flagged" if verdict["flagged"] else "passes")
    assert hand.score() == pytest.approx(expected["verdicts"]["malcom"]["score"], rel=SCORE_NOISE)
    expect(hand.verdict).to_contain_text(f"The network says {pair.classes[expected['prediction']]},")
    layer, channel = re.match(
        r"Layer (\S+), channel (\d+)", hand.page.locator(".chain h3").inner_text()
    ).groups()
    tncd = next(each for each in expected["layers"] if each["name"] == layer)["tncd"][int(channel)]
    expect(hand.page.locator("[data-role=tncd]")).to_contain_text(f"= {tncd:.3f},")


def test_everything_follows_a_finger_on_a_phone(each_browser, file, fashion):
    with visiting(each_browser, file, **phones.PHONE) as hand:
        page, first, shirt = hand.page, hand.score(), hand.given()
        for part in ("[data-role=pad]", "[data-role=verdict]", ".tools", ".maps canvas"):
            expect(page.locator(part).first).to_be_in_viewport(ratio=0.99)
        expect(hand.verdict).to_contain_text("Looks normal")
        pictures = page.locator(".maps canvas, .panel canvas:first-child")
        before = pictures.evaluate_all(PAINTED)
        hand.press("Black")
        with hand.drawing(ZIGZAG):
            expect(hand.verdict).to_contain_text("Out of distribution")  # before the finger lifts
        assert_is_the_cores(hand, fashion)
        assert len(before) == len(fashion.layers) + 4 and not {*before} & {*pictures.evaluate_all(PAINTED)}
        expect(page.locator(".why img")).to_have_count(3)
        assert not page.evaluate(phones.FAULTS)

        assert hand.press("Undo") == first
        hand.press("Eraser", "Thick brush")
        hand.draw([(0.5, 0), (0.5, 1)])
        assert shirt[4:24, 12:16].min() > 0 == hand.given()[4:24, 12:16].max()
        page.locator(".maps canvas").last.click(position={"x": 2, "y": 2})
        hand.draw(ZIGZAG)
        expect(page.locator(".chain h3")).to_contain_text(f"Layer {fashion.layers[-1].name}, channel 0")
        page.locator(".samples .ood").first.click()
        expect(hand.verdict).to_contain_text("Out of distribution")
        assert_is_the_cores(hand, fashion)


def test_a_teachers_link_is_solved_by_touch_and_the_result_is_a_link(each_browser, file):
    with visiting(each_browser, file) as teacher:
        teacher.page.locator(".samples button").nth(2).click()
        teacher.draw([(0.45, 0.1), (0.55, 0.1)])
        start = teacher.given()
        teacher.press("Make your own")
        teacher.page.get_by_label("The task, in a sentence").fill(ODD)
        teacher.page.get_by_label("Most change").select_option("20%")
        challenge = teacher.link("Make the link")
        teacher.draw(ZIGZAG)
        expect(teacher.page.get_by_role("textbox", name="Link", exact=True)).to_have_count(0)

    with visiting(each_browser, file, challenge, **phones.PHONE) as student:
        expect(student.card.locator(".sentence")).to_have_text(ODD)
        assert (student.given() == start).all()
        expect(student.card).to_have_attribute("data-solved", "false")
        unsolved = student.link("Link to my result")
        student.press("Thin brush")
        score = student.draw(ZIGZAG)
        expect(student.card).to_have_attribute("data-solved", "true")
        change = np.abs(student.given() - start.astype(int)).mean() / 255
        assert float(student.card.get_attribute("data-change")) == pytest.approx(change)
        for view in ("Learn", "Draw"):
            student.page.get_by_role("button", name=view, exact=True).click()
        assert student.score() == score
        expect(student.card).to_have_attribute("data-solved", "true")
        result = student.link("Link to my result")
        assert not student.page.evaluate(phones.FAULTS)

        student.press("Thick brush")
        student.draw(ZIGZAG)
        expect(student.card).to_have_attribute("data-solved", "false")  # too much has changed
        student.press("Leave")
        assert student.page.evaluate("location.hash") == "#view=draw"
        student.page.goto(challenge)
        expect(student.page.get_by_text("has no drawing pad")).to_have_count(0)
        expect(student.card).to_contain_text("unchanged: draw first")
        student.press("Leave")

        # Another copy of the file takes the link pasted, as a mail program may have broken it.
        pasted, notice = (
            student.page.get_by_label("Paste a challenge’s link"),
            student.page.locator(".pad .notice"),
        )
        for text, shown, words in [
            (challenge[:-9], notice, "This link is damaged"),
            ("fashion.html", notice, "not the link of a challenge"),
            (unsolved, student.card, "checked here: not solved"),
            (f"<{result[:150]} {result[150:]}>.", student.card, "checked here: solved"),
        ]:
            pasted.fill(text)
            expect(shown).to_contain_text(words)
        assert student.score() == score


def test_every_built_in_challenge_can_be_solved(each_browser, file):
    with visiting(each_browser, file) as hand:
        assert hand.page.locator(".offers button").all_inner_texts() == [*SOLUTIONS, "Make your own"]
        for title, (tools, strokes) in SOLUTIONS.items():
            hand.press(title, *tools)
            assert hand.card.get_attribute("data-solved") == "false", title
            for stroke in strokes:
                hand.press(stroke) if isinstance(stroke, str) else hand.draw(stroke)
            assert hand.card.get_attribute("data-solved") == "true", hand.page.locator(".pad").inner_text()


def assert_is_light_on_black_and_centred(picture):
    rows, columns = (np.flatnonzero((picture > 40).any(axis=axes)) for axes in ((1, 2), (0, 2)))
    assert max(np.ptp(rows), np.ptp(columns)) >= 25 and picture.max() > 200
    assert [(it[0] + it[-1]) / 2 for it in (rows, columns)] == pytest.approx([13.5, 13.5], abs=1.5)
    assert picture[20:, :3].max() == picture[20:, -3:].max() == 0


def test_pictures_from_paper_are_inverted_and_centred(each_browser, file):
    with visiting(each_browser, file) as hand:
        hand.press("A blank sheet")
        hand.draw([(0.1, 0.1), (0.5, 0.1), (0.3, 0.1), (0.3, 0.5)])
        assert_is_light_on_black_and_centred(hand.given())

        (sideways := Image.Exif())[0x0112] = 6
        turned = as_file(photograph().rotate(90, expand=True), exif=sideways)
        kinds = [{"desk": True, "at": (420, 170)}, {"shadow": True}, {"chalk": True}, {}]
        for taken in (turned, *(as_file(photograph(**kind)) for kind in kinds)):
            hand.press("Clear")
            assert_is_light_on_black_and_centred(hand.photograph(taken))
            expect(hand.verdict).to_contain_text("The network says T-shirt")
        prepared = hand.score()
        hand.page.get_by_role("switch", name="Invert and centre").uncheck()
        assert np.median(hand.given()) > 120 and hand.score() > 2 * prepared
        expect(hand.page.locator("[data-role=reason]")).to_contain_text(
            re.compile("background|dark on light")
        )
        assert_is_light_on_black_and_centred(hand.photograph(as_file(photograph(pen=3), "pen.png")))

        kept = hand.given()
        assert (hand.photograph({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"}) == kept).all()
        expect(hand.page.get_by_role("alert")).to_contain_text("a.jpg is damaged")


def test_the_last_lesson_states_the_pads_scores_and_can_be_drawn_on(each_browser, file):
    with visiting(each_browser, file, f"{file.as_uri()}#lesson=draw") as hand:
        for _ in range(3):
            stated = re.findall(r"\d+", hand.page.locator(".finding").inner_text())[-1]
            assert hand.score() == pytest.approx(int(stated), rel=SCORE_NOISE)
            hand.page.keyboard.press("PageDown")
        expect(hand.page.locator(".question")).to_contain_text("The answer is: Yes")
        expect(hand.verdict).to_have_attribute("data-flagged", "true")
        assert hand.score() != hand.draw(ZIGZAG)
        hand.page.set_viewport_size({"width": 1024, "height": 768})
        expect(hand.page.locator(".chain .string")).to_be_in_viewport(ratio=0.95)


def test_inspect_takes_a_photograph_to_the_pad_and_explains_it(tab, fashion):
    page = tab.open("inspect", menu="own").page
    with tab.rerun():
        page.locator("input[type=file]").set_input_files(as_file(photograph()))
    expect(page.get_by_role("switch", name="Invert and centre")).to_be_checked()
    assert_is_light_on_black_and_centred((hand := Hand(page)).given())
    score = hand.draw([(0.7, 0.3), (0.72, 0.4)])
    assert_is_the_cores(hand, fashion)
    tab.click(button(tab, "Why this score?"))
    stated = re.search(r"this image: ([\d,]+)", page.locator(".hero").inner_text())[1]
    assert int(stated.replace(",", "")) == pytest.approx(score, rel=SCORE_NOISE)


def test_the_server_judges_a_network_that_the_browser_cannot_run(start_server, new_tab, fashion):
    limits = "from malcom_dashboard import engine; engine.MAX_NUMBERS = 1000; engine.plain.SENT_CELLS = 2000"
    with start_server(prelude=limits) as server:
        tab = new_tab(server).open("inspect", view="draw")
        first, asked = (hand := Hand(tab.page)).press("Only MALCOM", "Black"), []
        expect(tab.page.locator(".foot")).to_contain_text(re.compile("from the server.* too large"))
        tab.page.on("request", lambda request: "/pad/" in request.url and asked.append(request))
        score = hand.draw(ZIGZAG)
        assert score > first and len(asked) == 1
        assert_is_the_cores(hand, fashion)
        for _ in range(3):  # only two maps of this layer come whole
            tab.page.locator(".maps canvas").first.press("ArrowRight")
            hand.score()
        assert_is_the_cores(hand, fashion)
        refused = tab.context.request.post(asked[0].url, data=bytes(8))
        assert (refused.status, refused.text()) == (
            422,
            "The picture must hold 28×28×1 finite values.",
        )

        tab.page.goto(hand.link("Link to my result"))
        expect(tab.settle().page.locator("[data-role=challenge]")).to_contain_text("checked here")
        assert hand.score() == score
        tab.click(button(tab, "Leave"))
        assert tab.params == {"pair": "fashion", "view": "draw"}
