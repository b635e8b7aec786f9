"""The arguments and the result of the extract workflow."""

from dataclasses import dataclass
from pathlib import Path

from idskit.alerts.writer import WRITERS_BY_EXTENSION
from idskit.contracts.errors import SettingError
from idskit.workflows.scoring.request import ScoreRequest
from idskit.workflows.validation import ArgumentError, parse_host_address

CAPTURE_EXTENSIONS = (".pcap", ".pcapng")


@dataclass(frozen=True)
class ExtractRequest:
    """What to extract, from where and to which file."""

    scoring: ScoreRequest  # the inputs, and the options under which `score` reported the incident
    output_path: Path
    incident_id: str | None = None
    host: str | None = None

    def __post_init__(self) -> None:
        if (self.incident_id is None) == (self.host is None):
            raise ArgumentError("incident", "specify either an incident or a host.")
        if self.host is not None:
            parse_host_address("host", self.host)
        if self.extension not in (extensions := (*WRITERS_BY_EXTENSION, *CAPTURE_EXTENSIONS)):
            raise SettingError(
                f"Cannot determine the output format of {self.output_path}. "
                f"Use one of the extensions {', '.join(extensions)}."
            )

    def describe_ignored_arguments(self, has_model: bool) -> list[str]:
        """Return a note if a host is requested with options that only decide incidents."""
        scoring = self.scoring
        is_provided = {
            "--model": has_model,
            "--false-alarms": scoring.false_alarms is not None,
            "--analyzers": len(scoring.analyzers),
            "--internal": len(scoring.internal_networks),
            "--baseline": len(scoring.baseline_paths),
            "--iocs": len(scoring.indicator_paths),
            "--set": len(scoring.settings),
            "--allow": scoring.allowlist_path,
        }
        options = ", ".join(option for option, value in is_provided.items() if value)
        is_ignored = options and self.host is not None
        return (
            [f"Ignored for a host, all of whose traffic is extracted: {options}."]
            if is_ignored
            else []
        )

    @property
    def extension(self) -> str:
        """The extension of the output file, in lowercase."""
        return self.output_path.suffix.lower()

    @property
    def address(self) -> str | None:
        """The canonical text of `host`."""
        return None if self.host is None else parse_host_address("host", self.host)


@dataclass(frozen=True)
class ExtractedSource:
    """One input file that was searched. The field names are keys of `--json`."""

    path: str
    sha256: str
    extracted: int  # its packets or flows in the output


@dataclass(frozen=True, kw_only=True)
class ExtractionReport:
    """The result of `extract_traffic`. The field names are keys of `--json`."""

    out: str
    format: str  # csv, jsonl, parquet, pcap or pcapng
    sha256: str  # this and `bytes` describe the output file
    bytes: int
    incident: str | None  # its id; this and `description` are null for a host
    description: str | None
    host: str | None
    filter: str | None  # the display filter that selected the packets; null for flows
    packets: int | None  # null for flows
    flows: int | None  # null for packets
    files: list[ExtractedSource]
    notes: list[str]
