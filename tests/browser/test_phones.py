"""The dashboard at 390×844. Inspect is in test_inspect.py, and the lessons are in test_export.py."""

from playwright.sync_api import expect

from tests.browser import phones


def test_pages_read_well_on_a_phone(new_tab):
    tab = new_tab(**phones.PHONE)
    tab.context.add_init_script(phones.NOTE_CANVAS_TYPE)
    faults = {}
    for path, view, drawn in [
        ("compare", "ranking", ".js-plotly-plot"),
        ("learn", "", ".finding"),
        ("debug", "health", ".gallery"),
    ]:
        expect(tab.visit(path, view=view).page.locator(drawn).first).to_be_visible()
        faults[path, view] = tab.page.evaluate(phones.FAULTS)
    numbers = tab.page.locator(".ledger td b, .ledger td .words")
    assert numbers.count() and numbers.evaluate_all(f"(marks) => marks.every({IS_WHOLLY_SHOWN})")

    opener = tab.page.get_by_test_id("stExpandSidebarButton")
    opener.tap()
    tab.go("Collection")
    expect(opener).to_be_visible()  # the menu has closed
    expect(tab.page.locator(".st-key-menu")).not_to_be_in_viewport()
    faults["map"] = tab.page.evaluate(phones.FAULTS)
    for view in ("Findings", "Corrections", "What is new"):
        tab.click(tab.page.get_by_role("radio", name=view))
        faults[view] = tab.page.evaluate(phones.FAULTS)
    tab.click(tab.page.get_by_role("button", name="Try some examples"))
    expect(tab.page.locator(".verdict-card")).to_be_visible()
    faults["collection"] = tab.page.evaluate(phones.FAULTS)
    assert not {page: found for page, found in faults.items() if found}


IS_WHOLLY_SHOWN = """(mark) => {
  const box = mark.closest(".tape, .dictionary, .ledger");
  const [inner, outer] = [mark, box].map((it) => it.getBoundingClientRect());
  return ["left", "top"].every((side) => inner[side] >= outer[side] - 1)
    && ["right", "bottom"].every((side) => inner[side] <= outer[side] + 1);
}"""


def test_the_lzw_lesson_keeps_its_current_step_in_sight(new_tab):
    tab = new_tab(**phones.PHONE).open("learn", lesson="lzw", text="abcdefghijklmnopqrstuvwxyz01234", at=30)
    for key in ("ArrowRight", "Home"):
        for mark in (".tape .newest", ".dictionary .learned"):
            assert tab.page.locator(mark).evaluate(IS_WHOLLY_SHOWN), mark
        tab.page.get_by_role("slider").press(key)
    assert tab.page.locator(".tape span").first.evaluate(IS_WHOLLY_SHOWN)


def test_the_check_finds_each_kind_of_fault(browser):
    with browser.new_context(**phones.PHONE) as context:
        page = context.new_page()
        page.set_content(
            '<meta name="viewport" content="width=device-width"><p style="font-size:12px">tiny</p>'
            '<p style="width:20px;overflow:hidden">clipped</p>'
            '<p>under</p><p style="margin-top:-34px">over</p>'
            '<p class="wide" style="width:20px;overflow:auto">scrolled</p>'
        )
        assert sorted(page.evaluate(phones.FAULTS)) == [
            "cut off: clipped",
            "overprinted: under and over",
            "scrolls sideways: wide",
            "small: 12 px, tiny",
        ]
