"""The book, built afresh and opened page by page in Chromium and Firefox."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pytest

from tests.browsers import Firefox, start_chromium, start_firefox
from tubelib.datasets import ROOT

PHONE_WIDTH = 375
INSPECT_PAGE = """(async () => {
    await window.MathJax?.startup?.promise;
    await document.fonts.ready;
    const all = selector => [...document.querySelectorAll(selector)];
    const prose = document.querySelector("article")?.cloneNode(true);
    prose?.querySelectorAll("pre, code, mjx-container, table").forEach(node => node.remove());
    return {
        ids: all("[id]").map(node => node.id),
        links: all("a[href]").map(node => node.href),
        formula_count: all(".math mjx-container").length,
        faults: [
            ...all(".math").filter(node => !node.querySelector("mjx-container")),
            ...all("mjx-merror, mjx-mtext[style*=red]"),
            ...all("img").filter(node => !node.naturalWidth),
            ...all("table.prose").filter(node => node.getBoundingClientRect().right > innerWidth),
        ].map(node => node.outerHTML.slice(0, 200)),
        raw_tex: prose?.textContent.match(/.{0,30}(\\$|\\\\[a-z]{2}).{0,30}/)?.[0] ?? null,
        is_too_wide: document.documentElement.scrollWidth > innerWidth,
    };
})()"""
FIND_SEARCH_CONTROL = """[...document.querySelectorAll(".search-button__button")]
    .map(node => [node, node.getBoundingClientRect()])
    .map(([node, box]) => [node, box.x + box.width / 2, box.y + box.height / 2])
    .find(([node, x, y]) => node.contains(document.elementFromPoint(x, y)))?.slice(1)"""
WAIT_FOR_TARGET = """(async () => {
    const offset = () => document.querySelector(":target").getBoundingClientRect().top;
    const isInView = () => offset() >= 0 && offset() < 200;
    for (let attempt = 0; attempt < 200 && !isInView(); attempt++)
        await new Promise(resolve => setTimeout(resolve, 50));
    return isInView();
})()"""
LIST_SEARCH_RESULTS = """(async () => {
    const status = () => document.querySelector("#search-results .search-summary")?.textContent;
    for (let attempt = 0; attempt < 600 && !status()?.trim(); attempt++)
        await new Promise(resolve => setTimeout(resolve, 50));
    return [...document.querySelectorAll("#search-results li > a")].map(node => node.pathname);
})()"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("book")
    command = [sys.executable, ROOT / "docs" / "book" / "build.py", output_directory]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return output_directory


@pytest.fixture(scope="module", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def browser(request):
    with request.param() as driver:
        yield driver


def test_every_solution_is_folded_and_every_mention_of_an_equation_linked(site):
    for path in ROOT.glob("notebooks/*.ipynb"):
        page = (site / "notebooks" / f"{path.stem}.html").read_text("utf-8")
        assert page.count("<summary>Solution") == path.read_text("utf-8").count("**Exercise ") > 0
    page = (site / "notebooks" / "01_tubes.html").read_text("utf-8")
    assert 'href="#ref-2-3"' in page and 'class="eqno">(2.3)' in page
    assert "bibliography.html#ref-naiman-1986" in page


def test_a_number_in_brackets_after_a_number_is_not_an_equation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "book")
    links = __import__("links").Links([r"$$x \tag{3.4}$$"], "")
    assert links("95.8 (3.4), by (3.4)") == "95.8 (3.4), by [(3.4)](#ref-3-4)"


def test_an_api_entry_links_to_its_result_and_its_manual_page(site):
    page = (site / "api" / "reference" / "tubelib.prediction_band.html").read_text("utf-8")
    article = page.partition("<article")[2].partition("</article>")[0]
    assert "<strong>level</strong>" in article
    assert re.search(r'Returns.*href="[\w.]*Band\.html', article, re.DOTALL)
    assert "docs/prediction-bands.html" in article


def test_the_map_of_the_papers_links_to_sections():
    rows = re.findall(r"^\|.*", (ROOT / "docs" / "papers.md").read_text("utf-8"), re.MULTILINE)
    assert [row for row in rows if ".ipynb)" in row] == []


def test_each_chapter_links_to_the_manual_and_the_api(site):
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        assert "](../docs/" in "".join(line for cell in cells for line in cell["source"]), path
        page = (site / "notebooks" / f"{path.stem}.html").read_text("utf-8")
        assert "api/reference/" in page.partition("<article")[2].partition("</article>")[0], path


def test_formulas_render_links_resolve_and_pages_fit_a_phone(site, browser):
    pages = {}
    paths = set(site.rglob("*.html")) - set(site.glob("_static/**/*"))
    if isinstance(browser, Firefox):  # the API entries share a template, so a sample is enough
        paths -= set(sorted(site.glob("api/reference/*"))[5:])
    for path in sorted(paths):
        browser.open(path.as_uri(), PHONE_WIDTH)
        pages[path] = browser.evaluate(INSPECT_PAGE)

    assert browser.errors == []
    assert pages[site / "notebooks" / "01_tubes.html"]["formula_count"] > 20
    problems = [
        (path.name, key, page[key])
        for path, page in pages.items()
        for key in ("faults", "raw_tex", "is_too_wide")
        if page[key]
    ]
    assert problems == []
    for link in map(urlsplit, {link for page in pages.values() for link in page["links"]}):
        if link.scheme == "file":
            target = Path(url2pathname(link.path))
            assert target.is_file(), link
            if link.fragment and target in pages:
                assert unquote(link.fragment) in pages[target]["ids"], link


def test_a_link_to_a_section_shows_it_after_the_formulas_are_typeset(site, browser):
    browser.open((site / "notebooks" / "04_overlap.html").as_uri() + "#exercises", 1280)
    browser.evaluate(INSPECT_PAGE)
    assert browser.evaluate(WAIT_FOR_TARGET)


@pytest.mark.parametrize(
    ("query", "width", "expected"),
    [
        ("changepoint", PHONE_WIDTH, {"tubelib.nonlinear_test", "nonlinear-tests"}),
        ("change-point", 800, {"tubelib.nonlinear_test", "nonlinear-tests"}),
        ("breakpoint", 1280, {"tubelib.nonlinear_test", "nonlinear-tests"}),
        ("multiple comparisons", PHONE_WIDTH, {"tubelib.simultaneous_intervals", "models"}),
        ("Estermann", PHONE_WIDTH, {"01_tubes"}),
    ],
)
def test_search_from_the_visible_control(site, browser, query, width, expected):
    browser.open((site / "docs" / "guide.html").as_uri(), width)
    position = browser.evaluate(FIND_SEARCH_CONTROL)
    assert position, "no search control is visible"
    browser.click(*position)
    browser.submit_text(query)
    results = [Path(path).stem for path in browser.evaluate(LIST_SEARCH_RESULTS)]
    assert expected <= set(results[:4])
    assert len(set(results)) < 20
