"""The job report, as Chromium shows it."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "</pre></title></svg><img src=x onerror=alert(1)>"
TABLES = """
    CREATE TABLE history AS SELECT md5(value) AS id, md5(-value) AS code, value AS n FROM range(120000);
    CREATE TABLE wanted AS SELECT id, code FROM history WHERE n % 10000 = 0"""


@pytest.fixture
def show():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))

        def show(path):
            page.goto(Path(path).absolute().as_uri())
            return page

        yield show
        assert all(url.endswith(".html") for url in requests)
        browser.close()


def test_following_its_advice_makes_a_scan_skip(cli, show):
    cli("-e", TABLES)
    for key, advice in [("id", "CLUSTERED BY (`id`)"), ("code", "CREATE INDEX")]:
        lookup = f"SELECT h.n FROM wanted w JOIN history h ON w.{key} = h.{key}"
        cli("--report", "job.html", "-e", lookup)
        statement = show("job.html").locator(".advice pre").inner_text()
        assert advice in statement
        cli("-e", statement)
        cli("--report", "job.html", "-e", lookup)
        page = show("job.html")
        assert page.locator(".advice").count() == 0
        assert "12 of 120,000" in page.locator(".scan", has_text="history").inner_text()
        assert page.locator(".scan").last.evaluate(
            "element => element.scrollWidth <= element.clientWidth"
        )
        assert page.locator(".skew span").count() == 4

    [arrow] = page.locator(".keys").all()
    producer, consumer = (
        page.locator("g", has_text=f"DynamicFilter{end}1").bounding_box()
        for end in ("Producer", "Consumer")
    )
    span = arrow.evaluate("element => element.getBoundingClientRect().toJSON()")
    assert span["left"] == pytest.approx(producer["x"] + producer["width"], abs=3)
    assert span["right"] == pytest.approx(consumer["x"], abs=3)


def test_statements_come_by_cost_and_sql_and_values_stay_text(trades, show):
    script = f"SELECT id FROM trade WHERE note = '{MARKUP}'; SELECT sum(value) FROM range(3000000); SELECT `{MARKUP}`"
    trades("--job-log", "jobs", "-e", script, status=1)
    trades("report", "jobs", "-o", "job.html")
    page = show("job.html")
    assert page.locator("img, script").count() == 0
    assert (
        MARKUP in page.locator("#s1 pre").inner_text()
        and MARKUP in page.locator("#s3 .error").inner_text()
    )
    times = [json.loads(line)["wall_ms"] for line in Path("jobs").read_text().splitlines()]
    order = ["3", *(["1", "2"] if times[0] >= times[1] else ["2", "1"])]
    assert page.locator("main > table td:first-child").all_inner_texts() == order


def test_a_wrong_log_is_refused_and_never_replaced(cli):
    Path("jobs").write_text('\ufeff{"sql": "SELECT 1"}\r\n\r\n{"sql": "cut')
    assert "line 3" in cli("report", "jobs", "-o", "job.html", status=1)
    Path("jobs").write_text('{"sql": "SELECT 1"}\n')
    assert "its own log" in cli("report", "jobs", "-o", "jobs", status=2)


def test_a_report_replaces_only_a_report(cli):
    Path("bill.csv").write_text("a\n1\n")
    assert "is no report" in cli("-e", "SELECT 1", "--report", "bill.csv", status=2)
    assert Path("bill.csv").read_text() == "a\n1\n"
    for number in ("12345", "67890"):
        cli("-e", f"SELECT {number}", "--report", "job.html")
        assert number in Path("job.html").read_text()
