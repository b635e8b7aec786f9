"""Incidents as label rules, for the analyst to edit."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl

from idskit.alerts.incidents.incident import Incident
from idskit.alerts.rules.formatting import format_conditions, format_period
from idskit.alerts.rules.label_clause import quote_class_name
from idskit.alerts.rules.rule_file import MAX_RULE_FILE_BYTES
from idskit.contracts.errors import format_name_list
from idskit.contracts.loader import ATTACK, BENIGN
from idskit.flows.parsing.null_tokens import LABEL_NULL_TOKENS
from idskit.flows.records.labels import get_label_key
from idskit.utils.escaping import escape_control_characters
from idskit.workflows.scoring.results import ScoreReport

UNLABELED = "unlabeled"
MAX_ALTERNATIVE_COUNT = 8  # in one line
MERGED_COLUMNS = ("dport", "dst", "domain", "src")  # in the order in which they are merged
CHECKSUM_LINE = "# Checksum {:08x}. Once this file is edited, --export refuses to replace it.\n"
HEADER = """\
# Label rules for `idskit train --label-rules`. Review them first: a lead can be a false positive.
# The first rule that matches a flow gives its class. Flows that are unlabeled are not trained on.
# `by` says which analyzer or model proposed a label. Remove it from those that you have confirmed.
# Incidents of low severity are unlabeled: change each to benign, or to the class of its attack.
"""

Selector = dict[str, Any]  # a tuple of alternatives for each of MERGED_COLUMNS


def add_checksum_line(rules: bytes) -> bytes:
    """Return `rules` after a comment by which `is_unedited_export` recognizes them."""
    return CHECKSUM_LINE.format(zlib.crc32(rules)).encode() + rules


def is_unedited_export(path: Path) -> bool:
    """Return whether the file at `path` is exactly as an export wrote it."""
    with path.open("rb") as file:
        content = file.read(MAX_RULE_FILE_BYTES)
    return content == add_checksum_line(content.partition(b"\n")[2])


def render_label_rules(
    report: ScoreReport, selectors: pl.DataFrame, probed_hosts: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the rules of the incidents in rank order, and notes on what they leave out."""
    by_incident = selectors.unique().partition_by("incident", as_dict=True, include_key=False)
    sections, incomplete_ids = [HEADER], []
    for incident in report.incidents:
        conditions = [
            _format_selector(selector, incident)
            for selector in _merge_selectors(by_incident[incident.id,])
        ]
        lines = [_format_comment(f"{incident.id}, {incident.severity}: {incident.description}")]
        label = _format_label(incident, report.model)
        lines += (f"{text} {label}" for text in sorted(set(filter(None, conditions))))
        if None in conditions:
            incomplete_ids.append(incident.id)
            lines.append("# Its flows without IP addresses have no rule.")
        sections.append("\n".join(lines) + "\n")
    origin = "analyzers" if report.analysis else _format_model(report.model)
    if probed_hosts:
        batches = batched(probed_hosts, MAX_ALTERNATIVE_COUNT, strict=False)
        targets = filter(None, (format_conditions(dst=hosts) for hosts in batches))
        sections.append(
            "# The Internet probes these hosts. One probe is no incident, but not benign either.\n"
            + "".join(f"remaining {text} failed as {UNLABELED} by {origin}\n" for text in targets)
        )
    # Traffic outside --since and --until was not examined, so it stays unlabeled.
    words = ("remaining", format_period(report.since, report.until), f"as {BENIGN} by {origin}")
    sections.append(
        "# All other traffic, including any attack that was not detected.\n"
        f"{' '.join(filter(None, words))}\n"
    )
    text, notes = "\n".join(sections), []
    if incomplete_ids:
        notes.append(
            "Label rules cannot select flows without IP addresses, so they would label those of "
            f"{format_name_list(incomplete_ids, 3)} as benign."
        )
    if len(text.encode()) > MAX_RULE_FILE_BYTES:
        notes.append(
            f"The label rules exceed {MAX_RULE_FILE_BYTES >> 20} MiB, the limit of --label-rules. "
            "Replace their longest lists of hosts with networks."
        )
    return text, notes


def _merge_selectors(selectors: pl.DataFrame) -> Iterator[Selector]:
    """Yield fewer selectors for the same flows, by merging those that differ in one column."""
    other_columns = [name for name in selectors.columns if name not in MERGED_COLUMNS]
    rows = [
        (
            *((value,) if value else () for value in row[: len(MERGED_COLUMNS)]),
            *row[len(MERGED_COLUMNS) :],
        )
        for row in selectors.select(*MERGED_COLUMNS, *other_columns).iter_rows()
    ]
    for index in range(len(MERGED_COLUMNS)):
        values_by_key = defaultdict(set)
        for row in rows:
            values_by_key[*row[:index], *row[index + 1 :]].add(row[index])
        rows = [
            (*key[:index], values, *key[index:])
            for key, alternatives in values_by_key.items()
            for values in _batch_alternatives(alternatives)
        ]
    return (dict(zip((*MERGED_COLUMNS, *other_columns), row, strict=True)) for row in rows)


def _batch_alternatives(alternatives: set[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    if () in alternatives:  # any value
        return iter([()])
    values = sorted((value for (value,) in alternatives), key=lambda value: (len(value), value))
    return batched(values, MAX_ALTERNATIVE_COUNT, strict=False)


def _format_selector(selector: Selector, incident: Incident) -> str | None:
    conditions = format_conditions(
        **{name: selector[name] for name in MERGED_COLUMNS},
        **{name: [selector[name]] for name in ("sport", "protocol") if selector[name] is not None},
    )
    if conditions is None or not (selector["src"] or selector["dst"]):
        return None
    since: datetime | None = max(filter(None, (selector["since"], incident.first)), default=None)
    until: datetime | None = min(filter(None, (selector["until"], incident.last)), default=None)
    if since and until and since > until:  # all of its flows belong to leads
        return ""
    period = format_period(
        # The flow that carries a record may have started at any time before it.
        since.replace(microsecond=0) if since and not selector["is_record"] else None,
        until and until.replace(microsecond=0) + timedelta(seconds=1),
    )
    return " ".join(filter(None, (conditions, selector["is_failed"] and "failed", period)))


def _format_label(incident: Incident, model: str | None) -> str:
    if incident.analyzer:
        class_name, origin = incident.kind, f"analyzer {_format_word(incident.analyzer)}"
    else:
        class_name, origin = incident.verdict or ATTACK, _format_model(model)
        if get_label_key(class_name) in LABEL_NULL_TOKENS:  # a novelty model's "unknown"
            class_name = ATTACK
    name = " ".join(map(_format_word, class_name.split())) or ATTACK
    return f"as {UNLABELED if incident.severity == 'low' else quote_class_name(name)} by {origin}"


def _format_model(ref: str | None) -> str:
    return f"model {_format_word(ref or '')}"


def _format_word(text: str) -> str:
    return re.sub(r"[^\w@&+./()-]", "_", text)


def _format_comment(text: str) -> str:
    return "# " + " ".join(escape_control_characters(text).split())
