"""The report in Chromium."""

import shutil

import pytest

sync_api = pytest.importorskip("playwright.sync_api", reason="needs the extra 'browser'")
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "Playwright is installed, but Chromium is not on the PATH."
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def tab(browser, page):
    """The open report, which must neither complain nor ask for anything."""
    tab, events = browser.new_page(offline=True), []
    for kind in ("console", "pageerror", "dialog"):
        tab.on(kind, lambda event: events.append(event))
    tab.on("request", lambda request: request.url.startswith(("data:", page.as_uri())) or events.append(request.url))
    tab.goto(page.as_uri())
    yield tab
    tab.close()
    assert not events


def column(table, name):
    position = table.locator("th").all_inner_texts().index(name) + 1
    return table.locator(f"tbody tr:visible td:nth-child({position})").all_inner_texts()


def test_images_show_and_the_title_is_text(tab):
    assert tab.locator("h1").inner_text().startswith("<img src=x")
    assert tab.evaluate("document.images.length > 20 && [...document.images].every(image => image.naturalWidth > 300)")


def test_numbers_sort_as_numbers_either_way_and_names_as_people_count(tab):
    table = tab.locator(".table").first
    before = [float(text) for text in column(table, "pvalue")]
    for is_descending in (False, True):
        table.get_by_role("button", name="pvalue").click()
        assert [float(text) for text in column(table, "pvalue")] == sorted(before, reverse=is_descending) != before
    table.get_by_role("button", name="feature").press("Enter")
    assert column(table, "feature")[8:12] == ["e8", "e9", "e10", "e11"]


def test_search_keeps_the_rows_with_every_word(tab, study):
    table, var = tab.locator(".table").first, study["met"].var
    table.get_by_role("searchbox").fill("LOSS e1")
    assert set(column(table, "feature")) == set(
        var.index[(var["mist_direction"] == "loss") & var.index.str.startswith("e1")]
    )
    table.get_by_role("searchbox").fill("")
    assert len(column(table, "feature")) == len(var)


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("print", 718)])
def test_nothing_sticks_out_of_a_phone_or_a_sheet_of_paper(tab, media, width):
    tab.emulate_media(media=media)
    tab.set_viewport_size({"width": width, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert len(column(tab.locator(".table").first, "feature")) == {"screen": 60, "print": 20}[media]
