"""Learn, as a teacher uses it."""
# ruff: noqa: E501

import json
import random
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import malcom
from malcom.compression.tncd import pair_lengths
from malcom_dashboard import words
from malcom_dashboard.pages.learn import slide
from malcom_dashboard.pages.learn.lessons import LESSONS
from tests.browser import clicker

OOD = "Sandals and bags"
MAX_CHARACTERS = 32
TRANSLATIONS = [
    lambda character: character,
    str.lower,
    lambda character: "a" if character[0].isalpha() else "1" if character[0].isnumeric() else "·",
    lambda character: " " if character.isspace() else "•",
]
# What sticks out of its place, or is too small to read from the back.
FAULTS = """(deck) => {
  const within = (inner, outer) => {
    const [a, b] = [inner, outer].map((each) => each.getBoundingClientRect());
    return a.left > b.left - 4 && a.right < b.right + 4 && a.top > b.top - 4 && a.bottom < b.bottom + 4;
  };
  const main = document.querySelector("[data-testid=stMain]");
  const faults = main.scrollHeight > main.clientHeight + 1 ? ["the page scrolls"] : [];
  for (const part of deck.querySelectorAll("*")) {
    const hasText = [...part.childNodes].some((node) => node.nodeType === Node.TEXT_NODE);
    if (!hasText && !part.matches("img")) continue;
    if (!within(part, part.closest(".stage") ?? deck)) faults.push(`outside: ${part.outerHTML.slice(0, 99)}`);
    const size = parseFloat(getComputedStyle(part).fontSize);
    if (hasText && size < 14) faults.push(`small: ${part.textContent}`);
  }
  return faults;
}"""


@pytest.fixture
def fashion(server, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(server.cache))
    return malcom.open_pair("fashion")


def arrive(tab, lesson):
    expect(tab.page.locator(f'.deck[data-lesson="{lesson}"][aria-busy=false]')).to_be_visible(timeout=180_000)
    tab.check()


def open_lesson(tab, lesson, **params):
    tab.open("learn", lesson=lesson, **params)
    arrive(tab, lesson)


def slider(tab):
    return tab.page.locator(".deck").get_by_role("slider")


def value(tab, name):
    return tab.page.locator(f'.deck [data-value="{name}"]')


def finding(tab):
    return tab.page.locator(".deck .finding")


def wait_for_param(tab, name, text):
    tab.page.wait_for_function(
        "([name, text]) => new URL(location).searchParams.get(name) === text", arg=[name, text]
    )


def as_symbols(*texts):
    alphabet = sorted({character for text in texts for character in text})
    return [[alphabet.index(character) for character in text] for text in texts]


@pytest.mark.parametrize("size", [(1440, 900), (1024, 768)])
def test_next_leads_through_every_lesson_and_each_fits_the_screen(new_tab, size):
    tab = new_tab(viewport={"width": size[0], "height": size[1]}).open("learn")
    deck = tab.page.locator(".deck")
    for name, lesson in LESSONS.items():
        arrive(tab, name)
        expect(deck.get_by_role("heading").first).to_have_text(lesson.TITLE)
        assert deck.evaluate(FAULTS) == [], name
        for key in ("End", "Home") if slider(tab).count() else ():
            slider(tab).press(key)
            assert deck.evaluate(FAULTS) == [], (name, key)
        deck.locator(".question button").first.click()
        expect(deck.locator(".question")).to_contain_text(re.compile("Right: |The answer is: "))
        assert deck.evaluate(FAULTS) == [], (name, "answered")
        deck.get_by_role("button", name="Next").press("Enter")
    expect(deck.get_by_role("button", name="Next")).to_be_disabled()
    deck.get_by_role("button", name="Back").click()
    expect(deck.locator(".question")).to_contain_text("Predict.")


def test_one_key_gives_every_lesson_and_another_undoes_each_step(tab):
    clicker.there_and_back(tab.open("learn").page, "PageDown", "PageUp")


def test_a_step_is_played_and_a_hasty_press_skips_nothing(tab):
    open_lesson(tab, "averaging")
    keyboard, deck = tab.page.keyboard, tab.page.locator(".deck")
    keyboard.press("ArrowRight")
    expect(deck.get_by_role("button", name="Pause")).to_be_visible()
    assert clicker.state(tab.page) == ("averaging", 5, False, [])
    wait_for_param(tab, "at", "5")
    # Four presses before the server can answer: the answer, the turn of the page, and two that wait for it.
    deck.get_by_role("button", name="Next").evaluate("(next) => [1, 2, 3, 4].forEach(() => next.click())")
    assert clicker.state(tab.page) == ("hilbert", 0, False, [])
    assert "at" not in tab.params


def test_keys_step_but_not_while_typing_or_sliding(tab):
    open_lesson(tab, "lzw")
    keyboard, deck = tab.page.keyboard, tab.page.locator(".deck")
    tab.page.get_by_label("Your text").focus()
    keyboard.press("ArrowRight")
    expect(deck).to_have_attribute("data-frame", "0")
    keyboard.press("PageDown")  # a clicker's keys type nothing, so they leave the box
    expect(deck).to_have_attribute("data-frame", "1")
    slider(tab).fill("9")
    slider(tab).press("ArrowRight")
    wait_for_param(tab, "at", "10")
    slider(tab).click()  # the mouse hands the arrows back to the clicker
    expect(slider(tab)).not_to_be_focused()
    keyboard.press("ArrowRight")
    expect(finding(tab)).to_contain_text("The text ends")
    wait_for_param(tab, "at", "21")

    tab.choose("(OOD) set", "Digits")
    keyboard.press("PageDown")
    expect(deck.locator(".question")).to_contain_text("The answer is: 6.")

    tab.go("Inspect")
    keyboard.press("PageDown")
    assert "lesson" not in tab.params


def test_a_link_reopens_the_lesson_with_its_setting(tab, new_tab):
    open_lesson(tab, "lzw", at="nonsense")
    tab.page.get_by_label("Your text").fill("a&b=a&b #1")
    tab.page.keyboard.press("Enter")
    wait_for_param(tab, "text", "a&b=a&b #1")
    expect(value(tab, "read")).to_have_text("10")
    slider(tab).fill("7")
    wait_for_param(tab, "at", "7")
    other = new_tab().open("learn", **tab.params)
    expect(other.page.get_by_label("Your text")).to_have_value("a&b=a&b #1")
    expect(other.page.locator(".stage")).to_have_text(tab.page.locator(".stage").text_content())

    tab.page.go_back()
    expect(value(tab, "read")).to_have_text("10")


def test_full_screen_lasts_from_lesson_to_lesson(tab):
    open_lesson(tab, "lzw")
    tab.page.get_by_role("button", name="Full screen").click()
    expect(tab.page.locator(".deck:fullscreen")).to_be_visible()
    for lesson in ("tncd", "mahalanobis"):
        tab.page.locator(".question button").first.click()
        tab.page.keyboard.press("PageDown")
        arrive(tab, lesson)
    expect(tab.page.locator(".deck:fullscreen")).to_be_visible()


def test_confidence_follows_the_slider_and_the_ood_set(tab, fashion):
    open_lesson(tab, "confidence")
    for ood in (OOD, "Digits"):
        table = fashion.features(ood)
        best = table.probabilities.max(axis=1)
        expect(finding(tab)).to_contain_text(f"{(best >= 0.9).sum():,} of these {len(table):,}")
        for key, row in (("Home", best.argmax()), ("End", best.argmin())):
            slider(tab).press(key)
            expect(value(tab, "answer")).to_have_text(fashion.classes[table.predictions[row]])
            expect(tab.page.locator(".classes .top")).to_contain_text(words.percent(best[row]))
        if ood == OOD:
            wait_for_param(tab, "at", "24")
            tab.choose("(OOD) set", "Digits")


def test_shuffling_follows_the_hand_before_it_lets_go(tab):
    open_lesson(tab, "averaging")
    mean, length = (value(tab, name).inner_text() for name in ("mean", "length"))
    box = slider(tab).bounding_box()
    tab.page.mouse.move(box["x"] + 8, box["y"] + box["height"] / 2)
    tab.page.mouse.down()
    tab.page.mouse.move(box["x"] + box["width"], box["y"] + box["height"] / 2, steps=5)
    assert value(tab, "mean").inner_text() == mean
    assert int(value(tab, "length").inner_text()) > 1.3 * int(length)


def test_the_curve_drawn_is_the_cores(tab):
    open_lesson(tab, "hilbert")
    for order in range(1, 6):
        slider(tab).fill(str(order - 1))
        side = 2**order
        path = tab.page.locator("[data-slot=hilbert] path").first.get_attribute("d")
        columns, rows = np.array(re.findall(r"(\d+),(\d+)", path), int).T * side // 1000
        assert np.array_equal(rows * side + columns, malcom.hilbert_order(side, side))
        expect(tab.page.locator("[data-value$=-step]")).to_have_text([str(side - 1), "1"] * (order > 1))


def test_lloyd_max_plays_until_it_has_settled(tab):
    open_lesson(tab, "lloyd-max")
    error = float(value(tab, "error").inner_text())
    last = int(slider(tab).get_attribute("max"))
    slider(tab).fill(str(last - 3))
    tab.page.get_by_role("button", name="Play").press("Space")
    expect(finding(tab)).to_contain_text("Settled")
    assert float(value(tab, "error").inner_text()) < error
    wait_for_param(tab, "at", str(last))


def test_lzw_reads_whatever_is_typed(new_tab):
    tab = new_tab(viewport={"width": 1024, "height": 768})
    open_lesson(tab, "lzw")
    box, family = tab.page.get_by_label("Your text"), "👩\u200d👩\u200d👧"
    different = [chr(0x4E00 + number) for number in range(MAX_CHARACTERS)]
    for typed in ("абабабаб", "مرحبا-مرحبا", [family, "👍🏽"] * 3, "<img/src=x>**a**$b$", different):
        box.fill("".join(typed))
        expect(tab.page.locator(".tape span")).to_have_text(list(typed))
        length = malcom.lzw_length(*as_symbols(typed), levels=64)
        expect(finding(tab)).to_contain_text(f"LZW length is {length}.")
        expect(tab.page.locator(".tape b")).to_have_count(length)
        expect(tab.page.locator(".entry")).to_have_count(len(set(typed)) + length - 1)
        expect(tab.page.locator(".deck img")).to_have_count(0)
        assert tab.page.locator(".deck").evaluate(FAULTS) == []
    box.fill("圧縮" * 2_000)
    expect(tab.page.locator(".fields")).to_contain_text(f"Only the first {MAX_CHARACTERS} characters")
    expect(value(tab, "read")).to_have_text(str(MAX_CHARACTERS))
    box.fill("")
    expect(finding(tab)).to_contain_text("LZW length is 0")
    box.press("Enter")
    wait_for_param(tab, "text", "")
    tab.page.reload()
    expect(finding(tab)).to_contain_text("LZW length is 0")


def test_slow_typing_loses_no_key_and_is_one_step_of_the_history(tab):
    open_lesson(tab, "lzw", text="")
    box, steps = tab.page.get_by_label("Your text"), tab.page.evaluate("history.length")
    box.press_sequentially("carca", delay=290)
    expect(tab.page.locator(".tape span")).to_have_text(list("carca"))
    box.press("Enter")
    wait_for_param(tab, "text", "carca")
    assert tab.page.evaluate("history.length") == steps + 1


def test_a_prediction_is_tried_out(tab):
    open_lesson(tab, "lzw")
    question = tab.page.locator(".question")
    question.get_by_role("button", name="21").click()
    expect(question).to_contain_text("The answer is: 6.")
    expect(finding(tab)).to_contain_text("21 characters took 6 codes")
    question.get_by_role("button", name="Ask again").click()
    question.get_by_role("button", name="6").click()
    expect(question).to_contain_text("Right: 6.")


# The slide's own script, without a server.
TYPED_FRAMES = """([script, cases]) => {
  const typedSlide = new Function(`${script.split("export default")[0]}; return typedSlide`)();
  const read = (markup) => Object.assign(document.createElement("div"), { innerHTML: markup });
  const texts = (markup, selector) => [...read(markup ?? "").querySelectorAll(selector)].map((it) => it.textContent);
  return JSON.parse(cases).map(([lesson, typed]) => typedSlide(lesson, typed).frames.map(({ finding, slots }) => ({
    finding: read(finding).textContent,
    characters: texts(slots.tape, "span").length,
    codes: texts(slots.tape, "b").map(Number),
    blocks: [...read(slots.strings ?? "").querySelectorAll(".cells")].map((row) => row.querySelectorAll(".code").length),
    tncd: texts(slots.sum, ".result")[0],
  })));
}"""


@pytest.fixture
def typed_frames(browser):
    def frames(name, texts):
        lesson = slide.view(LESSONS[name].build(), name, {})
        cases = json.dumps([[lesson, each] for each in texts])
        return page.evaluate(TYPED_FRAMES, [slide.COMPONENT.script, cases])

    with browser.new_page() as page:
        yield frames


def random_strings(count):
    """Of characters as a reader counts them."""
    chance = random.Random(0)
    pieces = [*"abAB 1-é字İß½\t\x1c<", "q\u0301", "👩\u200d👩\u200d👧", "👍🏽", "🇫🇷", "कि"]
    return [
        chance.choices(chance.sample(pieces, chance.randint(1, 6)), k=chance.randint(1, 40))
        for _ in range(count)
    ]


def decode(alphabet, codes):
    """The textbook LZW decoder, which knows only the alphabet and the codes."""
    dictionary, pieces = [[character] for character in alphabet], []
    for code in codes:
        if pieces:
            dictionary.append([*pieces[-1], (dictionary[code] if code < len(dictionary) else pieces[-1])[0]])
        pieces.append(dictionary[code])
    return [character for piece in pieces for character in piece]


def test_the_browsers_lzw_is_the_cores(typed_frames):
    strings = random_strings(150)
    for string, frames in zip(
        strings, typed_frames("lzw", [{"text": "".join(it)} for it in strings]), strict=True
    ):
        string, codes = string[:MAX_CHARACTERS], frames[-1]["codes"]
        assert decode(dict.fromkeys(string), codes) == string
        assert len(codes) == malcom.lzw_length(*as_symbols(string), levels=8)
    odd = {"e\u0301\u00e9": [0, 0], "?\ud83d": [0, 1], "a" + "\u0301" * 600: [0]}
    assert [it[-1]["codes"] for it in typed_frames("lzw", [{"text": text} for text in odd])] == [
        *odd.values()
    ]
    assert [frame["finding"] for frame in typed_frames("lzw", [{"text": "abab"}])[0][1:]] == [
        "a is in the dictionary, so read on.",
        "ab is new: write 0 for a, and learn ab as 2.",
        "ba is new: write 1 for b, and learn ba as 3.",
        "ab is in the dictionary, so read on.",
        "The text ends: write 2 for ab. 4 characters took 3 codes, so its LZW length is 3. "
        "Repeats made it shorter.",
    ]


def test_the_browsers_tncd_is_the_cores_and_it_draws_a_block_for_each_code(typed_frames):
    strings = random_strings(200)
    cases = list(zip(strings[::2], strings[1::2], strict=True))
    drawn = typed_frames("tncd", [{"x": "".join(x), "y": "".join(y)} for x, y in cases])
    for case, frames in zip(cases, drawn, strict=True):
        for translation, frame in zip(TRANSLATIONS, frames, strict=True):
            x, y = as_symbols(*(list(map(translation, it[:MAX_CHARACTERS])) for it in case))
            c_x, c_y, c_xy, c_yx = pair_lengths(x, y, 16)
            assert frame["blocks"] == [c_x, c_y, c_yx - c_y, c_xy - c_x], (case, translation)
            assert frame["tncd"] == f"{malcom.tncd(x, y, 16):.2f}", (case, translation)


def test_the_translation_decides_the_tncd(new_tab):
    tab = new_tab(viewport={"width": 1024, "height": 768})
    x, y = "ΑβγΑβγΑβγΑβγ", "αΒΓαΒΓαΒΓαΒΓ"
    open_lesson(tab, "tncd", x=x, y=y)
    expect(value(tab, "tncd")).to_have_text(f"{malcom.tncd(*as_symbols(x, y), 8):.2f}")
    tab.page.get_by_role("radio", name="As typed").press("ArrowRight")
    expect(value(tab, "tncd")).to_have_text(f"{malcom.tncd(*as_symbols(x.lower(), y.lower())):.2f}")
    expect(finding(tab)).to_contain_text(
        re.compile("Capitals become small letters. The two are the same.*saves.*more alike")
    )

    tab.page.locator(".fields [name=x]").fill("".join(chr(0x4E00 + number) for number in range(5000)))
    expect(value(tab, "x alone")).to_have_text(f"{MAX_CHARACTERS} codes")
    assert tab.page.locator(".deck").evaluate(FAULTS) == []
    tab.page.locator(".fields [name=y]").fill("")
    expect(finding(tab)).to_have_text("A distance needs two strings.")
    expect(tab.page.get_by_role("radio", name="Ignore capitals")).to_be_checked()
