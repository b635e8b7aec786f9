"""Traffic for report tests, and both reports as text."""

import html
import re

from tests.support import run_cli
from tests.traffic import Context

CONTEXT = Context()
SERVER = "203.0.113.200"


def add_beacon(traffic, name=None, client=CONTEXT.client, delay=0):
    for index in range(120):
        time = CONTEXT.start + delay + 60 * index
        traffic.add_tls(time, client, SERVER, name, 300, 200, port=4444)


def add_port_scan(traffic, source, target, port_count):
    for port in range(1, port_count + 1):
        traffic.add_probe(CONTEXT.start + port, source, target, port)


def score_to_text_and_html(output_directory, *arguments):
    html_path = output_directory / "report.html"
    text = run_cli("score", *arguments, "--html", html_path).assert_success().stdout
    return text, html_path.read_text(encoding="utf-8")


def extract_html_text(page):
    body = re.sub(r"(?s)<script>.*</script>", "", page.partition("</style>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def score_to_unwrapped_texts(output_directory, *arguments):
    text, page = score_to_text_and_html(output_directory, *arguments)
    return " ".join(text.split()), extract_html_text(page)
