"""The terminal output of `demo`."""

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from idskit.report.analysis import render_incident_list, render_overview
from idskit.report.metrics import PRIMARY_METRIC_TITLES, format_primary_metrics
from idskit.report.scoring import render_verdicts
from idskit.report.terminal import render_key_values, render_section

if TYPE_CHECKING:
    from idskit.workflows.demo.run import DemoResult

SYNTHETIC_DATA_NOTICE = (
    "This data is synthetic: two days of office traffic, each with a scan, password guessing, "
    "a flood and a beacon. Real traffic is much harder to classify. "
    "Nothing was added to your registry."
)
NEXT_COMMANDS = (
    ("idskit score FILE... --html report.html", "find attacks, with no model"),
    ("idskit train FILE... --name NAME", "train on labeled flows"),
    ("idskit score FILE... --model NAME", "score with that model"),
)


def render_demo_result(result: DemoResult) -> RenderableType:
    """Return excerpts of the reports without and with a model, and the commands to try next."""
    metrics = result.score_report.metrics
    assert metrics
    row_count = sum(result.training_run.record.rows.values())
    metric_pairs = zip(PRIMARY_METRIC_TITLES, format_primary_metrics(metrics), strict=True)
    return Group(
        SYNTHETIC_DATA_NOTICE,
        Text("\nStep 1 of 2: find the attacks of day 2, with no model and no labels\n", "reverse"),
        render_overview(result.analyzer_report),
        render_incident_list(result.analyzer_report),
        Text("\nStep 2 of 2: train a model on the labels of day 1, and score day 2\n", "reverse"),
        f"Trained {result.training_run.model} on day 1 ({row_count:,} flows). "
        "This is an excerpt of its report on day 2.",
        render_verdicts(result.score_report),
        render_incident_list(result.score_report),
        render_section("Metrics on the labels of day 2", render_key_values(metric_pairs)),
        render_section(
            "Next, on your own logs or captures",
            *(f"{command:<40} # {purpose}" for command, purpose in NEXT_COMMANDS),
        ),
    )
