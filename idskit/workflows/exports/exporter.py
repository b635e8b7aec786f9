"""The export files of one run: their formats, the data that they need, and writing them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from idskit.alerts.incidents.groups import AlertGroup
from idskit.alerts.incidents.incident import Incident
from idskit.analysis.flow_names import read_flow_names
from idskit.analysis.networks import InternalNetworks
from idskit.analysis.result import Analysis
from idskit.contracts.errors import SettingError
from idskit.contracts.progress import ProgressCallback
from idskit.utils.atomic_file import open_atomic_file
from idskit.workflows.exports import events, indicators, provenance, selectors
from idskit.workflows.exports.label_rules import (
    add_checksum_line,
    is_unedited_export,
    render_label_rules,
)
from idskit.workflows.exports.stix import render_stix_bundle
from idskit.workflows.scoring.grouped_alerts import GroupedAlerts
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.scoring.results import ScoreReport

EVE, ECS, STIX, IOCS, RULES = SUFFIXES = (
    *(".eve.json", ".ecs.jsonl", ".stix.json", ".iocs.csv", ".rules"),
)
EXPORT_PREDICATES_BY_SUFFIX = {
    EVE: provenance.is_eve_export,
    ECS: provenance.is_ecs_export,
    STIX: provenance.is_stix_export,
    IOCS: provenance.is_indicator_export,
    RULES: is_unedited_export,
}


class Exporter:
    """Call `add_analysis` and `add_model_alerts` while their data exists, then `write_files`."""

    def __init__(self, request: ScoreRequest, stack: ExitStack, progress: ProgressCallback) -> None:
        """Open a temporary file for each export. `stack` renames them if it exits normally."""
        suffixes = [_get_format_suffix(path) for path in request.export_paths]
        for suffix, path in zip(suffixes, request.export_paths, strict=True):
            _check_replaceable(path, suffix)
        self._files = [
            (suffix, stack.enter_context(open_atomic_file(path)))
            for suffix, path in zip(suffixes, request.export_paths, strict=True)
        ]
        self._request, self._progress = request, progress
        self._needs_selectors = RULES in suffixes
        self._needs_indicators = STIX in suffixes or IOCS in suffixes
        self.needs_alerts = self._needs_selectors or self._needs_indicators
        self._selectors = [selectors.SELECTOR_SCHEMA.to_frame()]
        self._probed_hosts: list[str] = []
        self._candidates = [indicators.CANDIDATE_SCHEMA.to_frame()]
        self._internal_networks = InternalNetworks([], [])

    def add_analysis(self, analysis: Analysis) -> None:
        """Collect what the exports need of the analyzers' incidents."""
        self._internal_networks = analysis.store.summary.internal_networks
        if self._needs_selectors:
            self._selectors.append(selectors.select_analysis_traffic(analysis))
            self._probed_hosts = selectors.list_probed_hosts(analysis)
        if self._needs_indicators:
            self._candidates += indicators.read_analysis_candidates(analysis)

    def add_model_alerts(
        self, alerts: GroupedAlerts, groups: Sequence[AlertGroup], incidents: Sequence[Incident]
    ) -> None:
        """Collect what the exports need of a model's `incidents`, one for each of `groups`."""
        request, names = self._request, None
        # Only its name shows that the server of a beacon is a popular service.
        if self._needs_indicators and any(
            indicators.ROLES_BY_KIND.get(incident.kind) == indicators.PEER for incident in incidents
        ):
            names = read_flow_names(
                request.paths, request.options, pl.Series.is_not_null, self._progress
            )
        ids, networks = [item.id for item in incidents], self._internal_networks.build_network_set()
        for rows in alerts.read_alerts(groups):
            if self._needs_selectors:
                self._selectors.append(selectors.select_model_traffic(rows, groups, ids))
            if self._needs_indicators:
                named = names.add_names(rows) if names else rows
                self._candidates.append(
                    indicators.select_model_candidates(named, incidents, networks)
                )

    def write_files(self, report: ScoreReport) -> list[str]:
        """Write every export, and return notes on them."""
        self._progress("Exporting")
        texts = {EVE: events.render_eve_alerts(report), ECS: events.render_ecs_events(report)}
        notes: list[str] = []
        if self._needs_selectors:
            texts[RULES], notes = render_label_rules(
                report, pl.concat(self._selectors), self._probed_hosts
            )
        if self._needs_indicators:
            found = indicators.list_indicators(pl.concat(self._candidates), report.leads)
            texts[IOCS] = indicators.render_indicator_csv(found)
            texts[STIX] = render_stix_bundle(report.leads, found)
            if not found:
                notes.append(
                    "No indicator was exported: no lead has an external attacker that is neither "
                    "a shared service, nor possibly spoofed."
                )
        for suffix, file in self._files:
            content = texts[suffix].encode(errors="backslashreplace")
            file.write(add_checksum_line(content) if suffix == RULES else content)
        return notes


def _check_replaceable(path: Path, suffix: str) -> None:
    """Raise SettingError unless `path` is absent, empty or an earlier export."""
    if not (os.path.exists(path) and path.stat().st_size):  # noqa: PTH110 - allows long names
        return
    if not (os.access(path, os.R_OK) and EXPORT_PREDICATES_BY_SUFFIX[suffix](path)):
        raise SettingError(
            f"{path} was written by another program, or edited by hand, and would be lost. "
            "Export to another file, or delete it."
        )


def _get_format_suffix(path: Path) -> str:
    for suffix in SUFFIXES:
        if f".{path.name.lower()}".endswith(suffix):
            return suffix
    raise SettingError(
        f"Cannot determine the export format of {path}. End its name with one of "
        f"{', '.join(SUFFIXES)}."
    )
