"""The map on a page of its own: 400 images on a grid, each of one plain colour."""

import pytest
from playwright.sync_api import expect

from tests.browser.phones import FAULTS, PHONE

PAGE = """
import numpy as np, pandas as pd, streamlit as st
from malcom_dashboard import navigation
from malcom_dashboard.pages.collection.map import image_map, inside

rows = np.arange(400)
points = np.c_[rows % 20, rows // 20]

def render(path):
    state = st.session_state
    classes = pd.Series(np.where(rows % 20 < 10, "<b>left</b>", "=1+1"), name="<i>Class")
    image_map(
        points,
        lambda some: np.full((len(some), 200, 300, 3), (255, 0, 255), np.uint8),
        key="map",
        colour=pd.Series(np.where(rows < 7, np.nan, 2.5), name="Score") if st.query_params else classes,
        names=[f"<img src=x> {row}" for row in rows],
        selected=inside(points, state.get("outline", np.zeros((0, 2)))),
        current=state.get("row"),
        on_lasso=lambda rows, outline: state.update(rows=rows.tolist(), outline=outline),
        on_pick=lambda row: state.update(row=row),
    )
    st.text(f"Row {state.get('row')}, lasso {state.get('rows')}")

navigation.render = render
"""
THUMBNAIL_SHARE = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const magenta = data.filter((red, at) => at % 4 === 0 && red > 245 && data[at + 1] < 10);
  return (4 * magenta.length) / data.length;
}"""


@pytest.fixture(scope="module")
def server(start_server):
    with start_server(prelude=PAGE) as running:
        yield running


def drawn(tab):
    tab.page.locator(".map[aria-busy=false]").wait_for()
    return tab.page.locator(".map canvas")


def spot(tab, column, line):
    """Where a place on the grid lies while all is shown."""
    box = drawn(tab).bounding_box()
    step = (min(box["width"], box["height"]) - 60) / 19
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return x + (column - 9.5) * step, y + (line - 9.5) * step


def test_a_lasso_and_a_click_give_rows_and_the_view_stays(tab):
    page, requests = tab.page, []
    page.on("request", lambda request: requests.append(request.url))
    canvas = drawn(tab.open("collection"))
    assert page.locator(".legend > *").all_text_contents() == ["<i>Class", "<b>left</b>200", "=1+1200"]
    arrays = [url for url in requests if "/map/" in url and "thumbnails" not in url]
    whole = canvas.evaluate(THUMBNAIL_SHARE)
    assert whole > 0.02

    corners = [spot(tab, *place) for place in [(4.5, 4.5), (7.8, 4.5), (4.5, 7.8)]]
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners * 2:  # twice around
        page.mouse.move(*corner, steps=8)
    with tab.rerun():
        page.mouse.up()
    expect(page.get_by_text("lasso [105, 106, 107, 125, 126, 145]")).to_be_visible()
    assert 0 < drawn(tab).evaluate(THUMBNAIL_SHARE) < whole / 4  # the rest is dimmed
    assert requests.count(arrays[0]) == 1  # the points
    tab.click(page.get_by_role("button", name="Clear selection"))
    expect(page.get_by_text("lasso []")).to_be_visible()

    page.mouse.move(*(place := spot(tab, 12, 3)))
    for _ in range(3):
        page.mouse.wheel(0, -200)
    page.wait_for_timeout(200)
    drawn(tab)
    with tab.rerun():
        page.mouse.click(*place)
    expect(page.get_by_text("Row 72,")).to_be_visible()
    page.mouse.move(place[0] + 40, place[1])  # on row 72's thumbnail, unless the rerun has undone the zoom
    assert page.locator(".card > :not(img)").all_text_contents() == ["=1+1", "<img src=x> 72"]

    tab.visit("collection", scores=1)
    expect(page.locator(".legend > *")).to_have_text(["Score", "2.52.5", "none7"])


def test_fingers_move_zoom_and_select_and_no_other_visitor_gets_the_pictures(new_tab):
    tab, requests = new_tab(color_scheme="dark", **PHONE), []
    page = tab.page
    page.on("request", lambda request: requests.append(request.url))
    drawn(tab.open("collection"))
    assert not page.evaluate(FAULTS)
    screen = tab.context.new_cdp_session(page)

    def touch(*steps):
        for kind, fingers in zip(["Start", *["Move"] * (len(steps) - 1), "End"], [*steps, []], strict=True):
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
            if not fingers:  # a finger that lifts while moving starts a fling, which swallows the next tap
                page.wait_for_timeout(200)
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        drawn(tab)

    # Five times nearer around row 210, and then one column to the right.
    (x, y), step = spot(tab, 10, 10), spot(tab, 11, 10)[0] - spot(tab, 10, 10)[0]
    touch(*([(x - apart, y), (x + apart, y)] for apart in range(20, 101, 10)))
    touch([(x, y)], [(x - 2 * step, y)], [(x - 5 * step, y)])
    page.get_by_role("button", name="Lasso").tap()
    expect(page.get_by_role("button", name="Lasso", pressed=True)).to_be_visible()
    touch([(x - 35, y - 35)], [(x, y)], [(x + 35, y + 35)])
    expect(page.get_by_text("Row None, lasso [211]")).to_be_visible()

    address = next(url for url in requests if "thumbnails" in url).partition("?")[0]
    assert tab.context.request.get(f"{address}?rows=1").json()[0]["name"] == "<img src=x> 1"
    for rows in ("400", "-1", "x", ""):
        assert tab.context.request.get(f"{address}?rows={rows}").status == 404
    other = new_tab().context.request
    assert other.get(f"{address}?rows=1").status == other.get(address.rpartition("/")[0]).status == 404
