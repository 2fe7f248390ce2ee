"""The exported file, opened from disk with the network off, in Chromium and in Firefox."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import Locator, expect

import malcom
from malcom.pairs import judging
from malcom_dashboard.pages.learn.lessons import LESSONS
from tests.browser import clicker, phones
from tests.browser.conftest import Tab
from tests.browser.results import READ_ROWS, table
from tests.core.toys import make_model, static, stripes

IMAGE = {"set": "test", "image": 7}
ODD = '</script><img src=x onerror="alert(1)"> & **b**'
ALL_TEXT = """(root) => {
  const read = (node) => node.nodeType === Node.TEXT_NODE ? node.data
    : node.matches("style") ? "" : [...(node.shadowRoot ?? node).childNodes].map(read).join("")
      + (getComputedStyle(node).display === "inline" ? "" : " ");
  return read(root).replace(/\\s+/g, " ");
}"""
# Each term, and words of its explanation. These must come before its first use, or in the same sentence.
TERMS = {
    "MALCOM": "warns when a network meets something new",
    r"class(es)?\b": "kinds, called classes",
    "OOD": "out of distribution",
    "[Ll]ayer": "A network works in layers",
    "[Cc]hannel": "Each has many channels",
    "[Ff]eature map": "feature map is yellow where",
    "GAP": "global average pooling",
    r"\b[Cc]odes?\b": "counts the pieces, called codes",
    "Hilbert": "finishes each quarter",
    "[Ss]ymbol": "written as that level’s symbol",
    "Lloyd": "finds the levels",
    "LZW": "Lempel, Ziv and Welch",
    "LZW length": "The count of codes",
    "[Tt]ranslat": "first rewrites both",
    "tNCD": "translated normalized compression distance",
    "[Rr]eference": "one fixed normal image",
    "[Tt]hreshold": "score above a threshold are flagged",
    "ROC": "receiver operating characteristic",
    "AUROC": "The area under it",
    "[Ff]alse alarm": "normal images (false alarms)",
    "[Dd]etector": "A method that flags OOD images",
    "[Ff]us(ion|ed)": "asks several detectors",
    "[Qq]uantiz": "rounded to symbols",
    r"C\(x\)": "the LZW length of the string x",
    "[Tt]est image": "no detector learned from",
    "[Uu]sual range": "that most normal images have",
    "Baseline": "how unsure the network is",
    "k-NN": "k nearest neighbours",
    "[Hh]eld-out": "kept aside",
    "[Pp]recision": "the share that really are OOD",
    r"\bPR\b": "precision against recall",
    "TPR": "true positive rate",
    "FPR": "false positive rate",
    "TNR": "true negative rate",
    "AUPR": "the area under each PR curve",
    "[Hh]eat": "colour over the places",
    "[Ee]nergy": "weak evidence for every class",
    "Kernel probe": "a poor fit to every class",
    "[Ss]caled": "only their proportions count",
    "[Cc]ontribution": "adds to the score",
}
NEVER_EXPLAINED = (
    "[Ll]ogit|[Ss]oftmax|[Ee]mbedding|[Ff]itting|[Cc]alibrat|p-value|Gaussian model|sidebar|[Ss]tranger"
)


@pytest.fixture(scope="module")
def exported(browser, server, tmp_path_factory):
    """The default pair's file, saved by the dashboard's button, and what the dashboard showed."""
    tab, file = Tab(browser, server), tmp_path_factory.mktemp("export") / "fashion.html"
    page = tab.open("compare", detector=["malcom", "baseline"]).page
    shown = {"metrics": table(tab, "metrics")}
    tab.visit("inspect", **IMAGE)
    shown |= {name: page.locator(name).inner_text() for name in (".story h2", ".lengths", ".formula")}
    tab.click(page.get_by_role("button", name="Share as one file").first)
    with page.expect_download() as started:
        page.get_by_role("button", name="Save the file").click()
    started.value.save_as(file)
    shown["pictures"] = re.search(r"contains \d+ pictures", page.locator(".st-key-share").inner_text())[0]
    tab.check()
    tab.context.close()
    return file, shown


@contextmanager
def opened(browser, file, **options):
    """Fails on any request, error or message in the console."""
    problems = []
    with browser.new_context(
        **{"viewport": {"width": 1280, "height": 800}} | options, offline=True
    ) as context:
        context.add_init_script(phones.NOTE_CANVAS_TYPE)
        page = context.new_page()
        own = ("data:", "blob:", file.as_uri())
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.goto(file.as_uri())
        yield page
    assert not problems


def switch(page, label):
    return page.get_by_role("group", name=label, exact=True).get_by_role("button")


def settle(page):
    expect(page.locator(".chart[aria-busy=true], .story h2:empty")).to_have_count(0)


def walk(page, press):
    """Go through every lesson and view, and stop at each state. `press` is a click or a tap."""
    for name in LESSONS:
        expect(page.locator(f'.deck[data-lesson="{name}"][aria-busy=false]')).to_be_visible()
        yield name
        press(page.locator(".question button").first)
        expect(page.locator(".question")).to_contain_text(re.compile("Right: |The answer is: "))
        yield f"{name}, answered"
        if name != list(LESSONS)[-1]:
            press(page.get_by_role("button", name="Next"))
    for view, choices in {
        "Inspect": ["Image", "Layer", "Channel"],
        "Curves": ["Detector"],
        "Mistakes": ["Detector", "Mistake"],
    }.items():
        press(page.get_by_role("button", name=view, exact=True))
        settle(page)
        yield view
        for label in choices:
            press(switch(page, label).last)
            settle(page)
            yield f"{view}, the last {label}"


def test_every_lesson_and_view_works_offline_and_explains_its_terms_first(each_browser, exported):
    file, shown = exported
    assert file.stat().st_size < 6e6
    with opened(each_browser, file) as page:
        # Headings name what their slide is about to explain.
        read = " ".join(page.locator("main").evaluate(ALL_TEXT) for _ in walk(page, lambda it: it.click()))
    for lesson in LESSONS.values():
        assert lesson.TITLE in read
        read = read.replace(lesson.TITLE, "")
    assert shown["pictures"] in read
    for term, explanation in TERMS.items():
        sentence_end = read.index(". ", re.search(term, read).start())
        assert explanation in read[:sentence_end], (term, read[sentence_end - 200 : sentence_end])
    assert not re.findall(NEVER_EXPLAINED, read)


def test_one_key_gives_every_lesson_in_the_file(each_browser, exported):
    with opened(each_browser, exported[0]) as page:
        clicker.there_and_back(page, "ArrowRight", "ArrowLeft")


def test_the_numbers_are_the_dashboards(each_browser, exported, server, monkeypatch):
    file, shown = exported
    monkeypatch.setenv("MALCOM_CACHE", str(server.cache))
    pair = malcom.open_pair("fashion")
    ood = next(iter(pair.ood_sets))
    with opened(each_browser, file) as page:
        page.get_by_role("button", name="6. Compressing").click()
        page.get_by_label("Your text").fill("abracadabra")
        expect(page.locator(".finding")).to_contain_text(
            f"length is {malcom.lzw_length([0, 1, 2, 0, 3, 0, 4, 0, 1, 2, 0], 5)}."
        )

        page.get_by_role("button", name="Inspect", exact=True).click()
        for name in (".story h2", ".lengths", ".formula"):
            expect(page.locator(name)).to_have_text(shown[name], use_inner_text=True)
        expect(page.locator(".nearest img").first).to_have_css("width", "44px")
        page.locator(".story .map .panel").first.hover(position={"x": 1, "y": 1})
        expect(page.locator(".story .readout")).to_contain_text("Step 1 · row 0, column 0")

        page.get_by_role("button", name="Curves", exact=True).click()
        rows = page.locator("[data-component=ledger] tbody tr").evaluate_all(READ_ROWS)
        assert shown["metrics"].items() <= {row[0]: row[1:] for row in rows}.items()
        for key, rate in [(None, 0.05), ("End", 0.5)]:
            key and page.get_by_role("slider").press(key)
            wrong = (
                (judging.p_values(pair, pair.default_detector, "test") <= rate).sum(),
                (judging.p_values(pair, pair.default_detector, ood) > rate).sum(),
            )
            counts = page.locator(".confusion .wrong").evaluate_all(
                "(cells) => cells.map((it) => +it.dataset.count)"
            )
            assert tuple(counts) == wrong

        page.get_by_role("button", name="Mistakes", exact=True).click()
        expect(page.locator(".headline")).to_contain_text(
            f"#{pair.scores(pair.default_detector, ood).argmin()} "
        )
        expect(page.get_by_role("img", name="Heat map of")).to_be_visible()
        page.reload()
        expect(switch(page, "Mistake")).to_have_count(6)


def test_it_reads_well_on_a_phone_and_works_by_touch(each_browser, exported):
    can_tap = each_browser.browser_type.name == "chromium"  # Playwright cannot in Firefox
    point, press = (Locator.tap, Locator.tap) if can_tap else (Locator.hover, Locator.click)
    with opened(each_browser, exported[0], **phones.PHONE) as page:
        faults = {state: page.evaluate(phones.FAULTS) for state in walk(page, press)}
        assert not {state: found for state, found in faults.items() if found}

        press(page.get_by_role("button", name="Inspect", exact=True))
        panel, zoom = page.locator(".story .map .panel").first, page.locator(".story .zoom span")
        point(panel, position={"x": 2, "y": 2})
        expect(page.locator(".story .readout")).to_contain_text("Step 1 · row 0, column 0")
        expect(zoom).to_have_text("Whole map")
        press(panel, position={"x": 2, "y": 2})
        expect(zoom).to_have_text("Part 1 of 4")


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_a_challenges_link_says_that_the_file_has_no_pad(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))
    pair = malcom.pair_from_memory(make_model(), stripes(90, 0), stripes(80, 1), ood={"Static": static(30)})
    malcom.export(pair, file := tmp_path / "plain.html", images=0)
    with opened(browser, file) as page:
        expect(page.locator(".masthead")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        page.goto(f"{file.as_uri()}#view=draw&challenge=abc")
        expect(page.get_by_role("alert")).to_contain_text("this file has no drawing pad")
        page.reload()
        expect(page.get_by_role("alert")).to_be_in_viewport()


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_names_stay_text_in_the_file_and_in_a_notebook(each_browser, tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))
    names = {"name": ODD, "classes": [f"{ODD}{number}" for number in range(3)]}
    sets = {ODD: 0.9 * stripes(30, 5)[0] + 0.1 * static(30)}
    pair = malcom.pair_from_memory(make_model(), stripes(90, 0), stripes(80, 1), near=sets, **names)
    malcom.export(pair, tmp_path / "odd.html", images=2)
    with opened(each_browser, tmp_path / "odd.html") as page:
        expect(page).to_have_title(f"{ODD} · MALCOM Explorer")
        for number in (2, 8, 9, 10):
            page.locator(".steps button").nth(number - 1).click()
            expect(page.locator(f'.deck[data-lesson="{list(LESSONS)[number - 1]}"] .stage')).to_contain_text(
                ODD
            )
        for view, part in [("Inspect", ".legendtext"), ("Curves", ".intro"), ("Mistakes", ".headline")]:
            page.get_by_role("button", name=view, exact=True).click()
            expect(page.locator(part).filter(has_text=ODD)).to_have_count(1)

    (tmp_path / "cell.html").write_text(
        f'<meta charset="utf-8">{malcom.show(pair, (ODD, 0))._repr_html_()}', "utf-8"
    )
    with opened(each_browser, tmp_path / "cell.html") as page:
        frame = page.frame_locator("iframe")
        expect(frame.locator(".headline")).to_contain_text(f"{ODD} #0")
        frame.locator(".story .map .panel").first.hover(position={"x": 1, "y": 1})
        expect(frame.locator(".readout")).to_contain_text("Step 1 ·")
