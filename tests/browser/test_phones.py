"""The dashboard at 390×844. The lessons, which are the same there, are in test_export.py."""

from playwright.sync_api import expect

from tests.browser import phones


def test_pages_read_well_on_a_phone(new_tab):
    tab = new_tab(**phones.PHONE)
    tab.context.add_init_script(phones.NOTE_CANVAS_TYPE)
    for path, drawn in [("inspect", ".story .hint"), ("layer-health", ".gallery"), ("learn", ".finding")]:
        expect(tab.open(path).page.locator(drawn).first).to_be_visible()
        assert tab.page.evaluate(phones.FAULTS) == [], path
    tab.open("try", why=1)
    with tab.rerun():
        tab.page.get_by_role("button", name="Try some examples").tap()
    expect(tab.page.locator(".st-key-neighbours .gallery")).to_be_visible()
    assert tab.page.evaluate(phones.FAULTS) == []


def test_what_if_gives_its_gallery_the_whole_width(new_tab):
    page = new_tab(**phones.PHONE).open("what-if").page
    gallery = page.locator(".st-key-images").bounding_box()
    assert gallery["width"] > 340
    assert (
        page.get_by_role("combobox", name="Detector").bounding_box()["y"] > gallery["y"] + gallery["height"]
    )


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


def test_layer_health_cuts_no_number(new_tab):
    page = new_tab(**phones.PHONE).open("layer-health").page
    expect(page.locator(".ledger")).to_have_count(2)
    numbers = page.locator(".ledger td b, .ledger td .words").all()
    assert numbers and all(each.evaluate(IS_WHOLLY_SHOWN) for each in numbers)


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
