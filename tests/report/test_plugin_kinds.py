"""The report of a kind that a plugin adds."""

import re

from tests.plugins.installation import prepend_sys_path, write_dist_info
from tests.plugins.test_analyzers import PLUGIN_SOURCE
from tests.report.support import CONTEXT, add_port_scan, score_to_unwrapped_texts
from tests.traffic import Traffic

BEHAVIOR_SOURCE = """
Busy.behavior = Behavior(
    "busy host",
    ("T1496", "T1046"),
    "{source} has {flow_count} flows",
    technique_names={"T1496": "Resource Hijacking"},
    interpretation="Miners are {busy}.",
    benign_explanations=("A <build> server",),
    next_steps=("Check the load.",),
    plot="ports",
)
"""


def score_with_plugin(directory, source):
    (directory / "acme_busy.py").write_text(source)
    write_dist_info(directory, "acme-busy", {"busy": "acme_busy"})
    traffic = Traffic()
    add_port_scan(traffic, CONTEXT.client, CONTEXT.server, 40)
    logs = traffic.write_logs(directory / "logs")
    with prepend_sys_path(directory):
        return score_to_unwrapped_texts(directory, logs, "--analyzers", "busy")


def test_plugin_without_texts_gets_general_advice_and_a_rate_plot(tmp_path):
    for text in score_with_plugin(tmp_path, PLUGIN_SOURCE):
        assert f"Busy host: {CONTEXT.client} has 40 flows over 39 s (#1)." in text
        assert re.search(r"flows 40(; threshold:)? at least 10 \(?min_flow_count", text)
        for expected in ("Flows per", "Approved software", "Ask the owners", "idskit extract"):
            assert expected in text


def test_plugin_supplies_its_texts_and_plot(tmp_path):
    for text in score_with_plugin(tmp_path, PLUGIN_SOURCE + BEHAVIOR_SOURCE):
        assert "T1496 Resource Hijacking; T1046 Network Service Discovery" in text
        for expected in (
            "Miners are {busy}.",
            "A <build> server",
            "Check the load.",
            "Destination port",
        ):
            assert expected in text
        assert "Approved software" not in text
