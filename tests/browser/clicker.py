"""Going through the lessons with one key, in the dashboard or in an exported file."""

from playwright.sync_api import expect

from malcom_dashboard.pages.learn.lessons import LESSONS

MOST_STEPS = 10
STATE = """(deck) => [
  deck.dataset.lesson,
  Number(deck.dataset.frame),
  deck.querySelector(".question").textContent.includes("The answer is"),
  [...deck.querySelectorAll(".fields input")].map((input) => input.value),
]"""


def state(page):
    """The lesson, its frame, whether its answer shows, and its texts, once all has come to rest."""
    deck = page.locator(".deck[aria-busy=false]:not(:has([aria-label=Pause]))")
    return tuple(deck.evaluate(STATE, timeout=180_000))


def press_until_disabled(page, key, button):
    """Return each state that `key` leads through, for as long as the `button` that it stands for works."""
    states = [state(page)]
    while page.locator(f".deck nav {button}").get_attribute("aria-disabled") != "true":
        page.keyboard.press(key)
        states.append(state(page))
        assert states[-1] not in states[:-1]
    return states


def there_and_back(page, forward, backward):
    """Check that `forward` plays and answers every lesson, and that `backward` undoes each step."""
    page.emulate_media(reduced_motion="reduce")
    expect(page.locator(".deck")).to_be_visible(timeout=180_000)
    states = press_until_disabled(page, forward, ".next")
    assert list(dict.fromkeys(lesson for lesson, *_ in states)) == list(LESSONS)
    for name in LESSONS:
        answers = [is_answered for lesson, _, is_answered, _ in states if lesson == name]
        assert answers == [False] * (len(answers) - 1) + [True] and 1 < len(answers) <= MOST_STEPS, name
    assert [frame for lesson, frame, *_ in states if lesson == "chain"] == [0, 1, 2, 3, 4, 5]
    assert press_until_disabled(page, backward, ".back") == states[::-1]
