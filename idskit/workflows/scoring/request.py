"""The arguments of the score workflow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import Input
from idskit.flows.inputs.time_range import TimeRange
from idskit.workflows.validation import ArgumentError, validate_false_alarms


@dataclass(frozen=True)
class ScoreRequest:
    """The inputs, outputs and options of one scoring run."""

    paths: Sequence[Input]
    output_path: Path | None = None
    include_all_flows: bool = False  # output every flow, not only the alerts
    html_path: Path | None = None
    false_alarms: float | None = None
    allowlist_path: Path | None = None
    time_range: TimeRange = field(default_factory=TimeRange)
    options: ReadOptions = field(default_factory=ReadOptions)
    cluster_address: str | None = None
    analyzers: Sequence[str] = ()  # names or kinds; without a model, all if empty
    internal_networks: Sequence[str] = ()
    baseline_paths: Sequence[Input] = ()
    indicator_paths: Sequence[Path] = ()
    settings: Sequence[str] = ()  # each ANALYZER.KEY=VALUE
    export_paths: Sequence[Path] = ()
    title: str | None = None  # of the report
    notes_path: Path | None = None  # the analyst's text for the report
    command: str = ""  # the invocation, copied to the report

    def __post_init__(self) -> None:
        validate_false_alarms(self.false_alarms)

    def needs_analysis(self, has_model: bool) -> bool:
        """Return whether the run builds an evidence store, for analyzers or indicators."""
        return bool(self.analyzers or self.indicator_paths or not has_model)

    def validate_mode(self, has_model: bool) -> None:
        """Raise ArgumentError for an argument that this run would ignore."""
        if not has_model and self.false_alarms is not None:
            raise ArgumentError("false_alarms", "sets a model's threshold, so it needs a model.")
        arguments = {
            "internal": self.internal_networks,
            "baseline": self.baseline_paths,
            "settings": self.settings,
        }
        for parameter, value in arguments.items():
            is_used = self.analyzers or (self.indicator_paths and parameter != "baseline")
            if has_model and len(value) and not is_used:
                raise ArgumentError(
                    parameter, "applies to analyzers. Select some, or omit the model."
                )
