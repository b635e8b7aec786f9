"""A finished analysis: its ranked activities, and the passes that turn them into incidents."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from idskit.alerts.fields import swap_reversed_endpoints
from idskit.alerts.incidents.incident import Incident, get_severity
from idskit.alerts.schema import ALLOWED_BY, INCIDENT_ID
from idskit.analysis import summary
from idskit.analysis.enrichment import EXCLUDED_TABLE
from idskit.analysis.findings import match_findings
from idskit.analysis.incidents import build_activity_incidents, convert_alert_rows
from idskit.analysis.profiles import build_activity_profiles, build_request_profiles
from idskit.analysis.ranking import Activity
from idskit.analysis.store import EvidenceStore
from idskit.analysis.summary import ActivityTraffic
from idskit.analysis.suppression import Suppression
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.behavior import LEAD_SCORE
from idskit.contracts.loader import BENIGN
from idskit.flows.records.labels import RESERVED_CLASS_NAME

MIN_ALERT_FRACTION = 0.5  # of an incident's flows, from which a model's alerts raise its score

# A flow's identifier and start, or else its row: a model's profile renumbers a capture's rows.
_FLOW_KEYS = {
    "#id": pl.col("id"),
    "#start": pl.when(pl.col("id").is_not_null()).then("start"),
    "#row": pl.when(pl.col("id").is_null()).then("row"),
}


@dataclass
class Analysis:
    """Activities in rank order, with the findings and the store that they come from."""

    store: EvidenceStore
    analyzers: Mapping[str, Analyzer]
    activities: list[Activity]
    findings: pl.DataFrame  # with `incident`, an index into `activities`
    file_names: Sequence[str]
    model_alert_weight: float
    suppression: Suppression | None = None
    _alert_totals: list[pl.DataFrame] = field(default_factory=list)
    _alert_keys: list[pl.DataFrame] = field(default_factory=list)

    def claim_alerts(self, alerts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Count a model's alerts that belong to an activity. Return those, and the others.

        The former get INCIDENT_ID, which is that of their highest-ranking activity.
        """
        leads = self.findings.filter(~pl.col("is_folded"), table="flows")
        matches = match_findings(swap_reversed_endpoints(alerts), leads, "incident").unique()
        claimed = alerts.select("file", "row", "id", "start", "verdict", "score")[
            matches["index"]
        ].hstack(matches)
        totals = claimed.group_by("incident", "verdict").agg(
            pl.len(), pl.col("score").cast(pl.Float64).sum()
        )
        self._alert_totals.append(totals)
        file_indices = {name: index for index, name in enumerate(self.file_names)}
        file = pl.col("file").replace_strict(file_indices, default=None, return_dtype=pl.UInt32)
        self._alert_keys.append(claimed.select(file, **_FLOW_KEYS))
        is_claimed = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(matches["index"].implode())
        best = matches.group_by("index").agg(pl.min("incident")).sort("index")
        incident_ids = self._get_incident_ids(best["incident"])
        return alerts.filter(is_claimed).with_columns(incident_ids), alerts.filter(~is_claimed)

    def read_incident_rows(self, incident_id: str) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield the rows that the incident's `flows` counts, in parts, each with its table."""
        indices = [index for index, item in enumerate(self.activities) if item.id == incident_id]
        is_member = pl.col("incident").is_in(indices)
        for table in self.findings.filter(is_member)["table"].unique().sort():
            for rows in self.store.read_partitions(table):
                matches = self._assign_rows(table, rows)
                yield table, rows[matches.filter(is_member)["index"].unique()]

    def _assign_rows(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `summary.assign_rows`. A suppressed lead's rows go to no low incident either."""
        scores = [activity.score for activity in self.activities]
        matches = summary.assign_rows(rows, self.findings.filter(table=table), scores)
        if not self.suppression:
            return matches
        is_in_lead = (pl.col("score") >= LEAD_SCORE).any().over("group")
        rules = Suppression(self.suppression.findings.filter(is_in_lead)).match_rules(rows, table)
        return matches.filter(matches["is_lead"] | rules[matches["index"]].is_null())

    def _get_incident_ids(self, indices: pl.Series) -> pl.Series:
        return pl.Series(INCIDENT_ID, [item.id for item in self.activities], pl.String)[indices]

    def discard_claims(self) -> None:
        """Forget the alerts that `claim_alerts` has counted."""
        self._alert_totals, self._alert_keys = [], []

    def match_suppressed_alerts(self, alerts: pl.DataFrame) -> pl.Series:
        """Return the rule that suppressed an activity that would have claimed each alert."""
        findings = self.suppression.findings if self.suppression else self.findings.clear()
        claiming = Suppression(findings.filter(~pl.col("is_folded")))
        return claiming.match_rules(swap_reversed_endpoints(alerts))

    def list_incident_domains(self) -> dict[str, list[str]]:
        """Return the domains of each incident whose findings all select rows by domain, by id."""
        domain = pl.coalesce("name", "domain") if "name" in self.findings else pl.col("domain")
        domains = self.findings.group_by("incident").agg(domain.unique())
        return {
            self.activities[index].id: names for index, names in domains.rows() if None not in names
        }

    def build_incidents(
        self,
        on_lead_rows: Callable[[pl.DataFrame], None],
        write_rows: Callable[[pl.DataFrame], None] | None,
        include_all_flows: bool,
        verdict_names: Sequence[str] = (),
    ) -> list[Incident]:
        """Return the incidents in rank order, after one more pass over the store.

        `on_lead_rows` receives `src`, `dst` and `start` of each row in a lead. `write_rows`
        receives those rows, or all flows, as the rows of an alert file.
        """
        traffic: dict[int, ActivityTraffic] = {}
        periodic = self._get_periodic_analyzers()
        for table, rows in self._read_tables():
            matches = self._assign_rows(table, rows)
            gathered = summary.gather_matches(rows, matches)
            profiles = build_activity_profiles(rows, gathered, periodic)
            for index, part in summary.summarize_matches(rows, gathered):
                part.summary.profile = profiles[index]
                if index in traffic:
                    traffic[index].merge_traffic(part)
                traffic.setdefault(index, part)
            lead_rows = gathered.filter("is_lead")
            on_lead_rows(
                lead_rows.select("src", "dst", "start").filter(
                    lead_rows["index"].ne_missing(lead_rows["index"].shift())
                )
            )
            if write_rows:
                write_rows(
                    self._build_output_rows(rows, gathered, include_all_flows and table == "flows")
                )
        if write_rows and include_all_flows:
            for rows in self.store.read_partitions(EXCLUDED_TABLE):
                write_rows(self._convert_excluded_rows(rows))
        self._use_request_profiles(traffic, periodic)
        incidents = build_activity_incidents(
            self.activities, traffic, self.analyzers, self.file_names
        )
        if self._alert_totals:
            for (index,), totals in pl.concat(self._alert_totals).group_by("incident"):
                incidents[index] = self._add_model_alerts(incidents[index], totals, verdict_names)
        return sorted(incidents.values(), key=lambda incident: -incident.score)

    def _get_periodic_analyzers(self) -> dict[int, Analyzer]:
        """Return the analyzer of each activity whose plot shows intervals, by its index."""
        return {
            index: analyzer
            for index, activity in enumerate(self.activities)
            if (analyzer := self.analyzers[activity.analyzer]).behavior.plot == "intervals"
            and not activity.folded_count
        }

    def _use_request_profiles(
        self, traffic: Mapping[int, ActivityTraffic], analyzers: Mapping[int, Analyzer]
    ) -> None:
        for index, profile in build_request_profiles(self.store, self.findings, analyzers).items():
            if index in traffic:
                traffic[index].summary.profile = profile

    def _read_tables(self) -> Iterator[tuple[str, pl.DataFrame]]:
        for table in sorted({"flows", *self.findings["table"].unique()}):
            for rows in self.store.read_partitions(table):
                yield table, rows

    def _build_output_rows(
        self, rows: pl.DataFrame, gathered: pl.DataFrame, include_all: bool
    ) -> pl.DataFrame:
        """Return rows with their best lead's kind, score and id, unless a model wrote them.

        A row that is only in an incident of low severity is benign, but has that incident's id.
        """
        matched = gathered if include_all else gathered.filter("is_lead")
        best = matched.group_by("index").agg(pl.min("incident"), pl.col("is_lead").any())
        listed = (
            summary.select_row_columns(rows)
            .with_row_index()
            .join(best, "index", "left" if include_all else "inner")
        )
        if self._alert_keys:
            self._alert_keys = [pl.concat(self._alert_keys)]
            key_names = ["file", *_FLOW_KEYS]
            listed = (
                listed.with_columns(**_FLOW_KEYS)
                .join(self._alert_keys[0], key_names, "anti", nulls_equal=True)
                .drop(*_FLOW_KEYS)
            )
        scores = pl.Series(
            "score", [None, *(activity.score for activity in self.activities)], pl.Float32
        )
        listed = listed.sort("file", "row").with_columns(
            verdict=pl.when("is_lead").then(pl.col("incident") + 1).otherwise(0)
        )
        kinds = (BENIGN, *(activity.kind for activity in self.activities))
        converted = convert_alert_rows(
            listed.with_columns(scores[listed["verdict"]]), self.file_names, kinds
        ).with_columns(self._get_incident_ids(listed["incident"]))
        if not (include_all and self.suppression):
            return converted
        rules = self.suppression.match_rules(rows)[listed["index"]]
        return converted.with_columns(rules.set(listed["verdict"] > 0, None))

    def _convert_excluded_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.sort("file", "row")
        listed = summary.select_row_columns(rows).with_columns(
            verdict=0, score=pl.lit(None, pl.Float32)
        )
        converted = convert_alert_rows(listed, self.file_names, (RESERVED_CLASS_NAME,))
        return converted.with_columns(rows[ALLOWED_BY], pl.lit(None, pl.String).alias(INCIDENT_ID))

    def _add_model_alerts(
        self, incident: Incident, totals: pl.DataFrame, verdict_names: Sequence[str]
    ) -> Incident:
        counts: Counter[str] = Counter()
        for verdict, count in totals.sort("verdict").select("verdict", "len").iter_rows():
            counts[verdict_names[verdict]] += count
        verdicts = dict(counts.most_common())
        confidence = round(float(totals["score"].sum()) / counts.total(), 6)
        incident = replace(
            incident, verdict=next(iter(verdicts)), verdicts=verdicts, confidence=confidence
        )
        if counts.total() < MIN_ALERT_FRACTION * incident.flows:
            return incident
        score = max(round(incident.score + self.model_alert_weight, 2), LEAD_SCORE)
        signals = incident.signals | {"model_alerts": self.model_alert_weight}
        return replace(incident, score=score, severity=get_severity(score), signals=signals)
