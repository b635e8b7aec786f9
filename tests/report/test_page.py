"""The HTML report in a real browser. All tests share one session."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

from tests.report.support import add_beacon, add_port_scan, score_to_text_and_html
from tests.support import require_program, write_input_file
from tests.traffic import Traffic

MARKUP_AND_ESCAPES = "<img src=x onerror=alert(1)></script>[red]\x1b[2J\u202e"
SCAN_COUNT = 479  # with the beacon, the most leads that are listed one by one
VISIBLE_IDS_SCRIPT = """
return [...document.querySelectorAll(arguments[0])]
  .filter((element) => element.getClientRects().length)
  .map((element) => element.dataset.id ?? element.id.replace("incident-", ""));
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium")
    flags = (
        "headless disable-gpu disable-background-networking disable-component-update disable-sync "
        "disable-dev-shm-usage window-size=1280,940"
    )
    for flag in [*flags.split(), f"user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(
        options, webdriver.ChromeService(require_program("chromedriver"))
    ) as driver:
        yield driver


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
    """The terminal report and the page's URL, for hundreds of leads."""
    directory, traffic = tmp_path_factory.mktemp("large"), Traffic()
    add_beacon(traffic, "updates.implant.test")
    for index in range(SCAN_COUNT):
        suffix = f"{index // 200}.{index % 200 + 1}"
        add_port_scan(traffic, f"10.1.{suffix}", f"10.2.{suffix}", 25 + index % 7)
    text, _ = score_to_text_and_html(directory, traffic.write_logs(directory / "logs"))
    return text, (directory / "report.html").as_uri()


def list_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return browser.execute_script(script, selector)


def list_visible_ids(browser):
    """Return the ids of the table's rows, after asserting that the details have the same."""
    ids = browser.execute_script(VISIBLE_IDS_SCRIPT, "#incidents > tbody > tr")
    assert browser.execute_script(VISIBLE_IDS_SCRIPT, ".incident") == ids
    return ids


def test_hundreds_of_leads_keep_the_terminal_report_short(large_report):
    text, _ = large_report
    assert text.startswith("480 leads")
    assert "And 465 more leads: port scan (465)" in text
    assert len(text.splitlines()) < 260


def test_page_filters_and_sorts_hundreds_of_incidents(browser, large_report):
    browser.get(large_report[1])
    ranked_ids = list_visible_ids(browser)
    assert len(ranked_ids) == SCAN_COUNT + 1
    assert browser.find_element("css selector", "#incidents > tbody > tr").rect["y"] < 800

    browser.find_element("name", "query").send_keys("Updates.implant.test")
    (beacon_id,) = list_visible_ids(browser)
    assert list_texts(browser, "output") == ["Filtered: 1 of 480 incidents"]
    browser.find_elements("css selector", "#graph a.medium")[-1].click()  # a hidden incident
    assert list_visible_ids(browser) == ranked_ids
    Select(browser.find_element("name", "kind")).select_by_visible_text("port scan")
    assert set(list_visible_ids(browser)) == set(ranked_ids) - {beacon_id}

    for is_descending in (False, True):
        browser.find_element("xpath", "//button[.='Flows']").click()
        counts = list(map(int, list_texts(browser, "#incidents > tbody td:nth-child(4)")))
        assert counts == sorted(counts, reverse=is_descending)
    browser.find_element("xpath", "//button[.='#']").click()
    last_id = list_visible_ids(browser)[-1]
    assert last_id == ranked_ids[-1]
    plot = browser.find_element("css selector", f"#incident-{last_id} figure")
    assert not plot.is_displayed()
    browser.find_element("css selector", f"[data-id='{last_id}'] a").click()
    assert plot.is_displayed()
    assert browser.get_log("browser") == []


def test_page_reads_without_javascript(browser, large_report):
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        browser.get(large_report[1])
        assert not browser.find_element("id", "filters").is_displayed()
        for selector in ("#result", ".lane path", "#graph svg", "figure .mark", ".command"):
            assert browser.find_element("css selector", selector).is_displayed(), selector
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_model_page_prints_and_escapes_input_text(browser, synthetic_logs, office_bundle, tmp_path):
    content = synthetic_logs[1].read_text().replace("203.0.113.45", MARKUP_AND_ESCAPES)
    log = write_input_file(tmp_path, content, "<b>x.log")
    text, _ = score_to_text_and_html(tmp_path, log, "--model", office_bundle)
    assert "[red]\\x1b[2J\\u202e" in text
    browser.get((tmp_path / "report.html").as_uri())
    assert list_texts(browser, "img, b, [href]:not([href^='#incident-'])") == []
    assert "<img src=x onerror=alert(1)></script>" in " ".join(list_texts(browser, ".description"))
    assert list_texts(browser, "#scores rect") != []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    assert browser.print_page().startswith("JVBER")  # "%PDF" in base64
