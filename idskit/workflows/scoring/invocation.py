"""The arguments of a score run, as another command needs them to find the same incidents."""

from collections.abc import Sequence
from dataclasses import dataclass

from idskit.flows.inputs.discovery import Input
from idskit.flows.sources.dataframe import is_pandas_dataframe
from idskit.flows.sources.pipes import is_pipe
from idskit.workflows.scoring.request import ScoreRequest

UNREADABLE_INPUT = "FILE"  # stands for an input that cannot be read again


@dataclass(frozen=True)
class Invocation:
    """Input paths, and the command-line options that decide which incidents they have."""

    paths: list[str]
    options: list[tuple[str, str]]  # each option's name, such as "--set", and one value

    def get_values(self, option: str) -> list[str]:
        """Return every value of `option`."""
        return [value for name, value in self.options if name == option]


def build_invocation(request: ScoreRequest, model_ref: str | None) -> Invocation:
    """Return the invocation of `request`, whether it came from the command line or the API."""
    since, until = request.time_range.since, request.time_range.until
    values_by_option: dict[str, Sequence[object]] = {
        "--model": [model_ref],
        "--false-alarms": [request.false_alarms],
        "--analyzers": request.analyzers,
        "--internal": request.internal_networks,
        "--baseline": list(map(_get_path, request.baseline_paths)),
        "--iocs": request.indicator_paths,
        "--set": request.settings,
        "--allow": [request.allowlist_path],
        "--since": [since and since.isoformat()],
        "--until": [until and until.isoformat()],
        "--format": [request.options.format],
        "--label": [request.options.label],
        "--benign": request.options.benign,
        "--timezone": [request.options.timezone],
        "--date-order": [request.options.date_order],
    }
    return Invocation(
        list(map(_get_path, request.paths)),
        [
            (option, str(value))
            for option, values in values_by_option.items()
            for value in values
            if value is not None
        ],
    )


def _get_path(item: Input) -> str:
    return UNREADABLE_INPUT if is_pandas_dataframe(item) or is_pipe(item) else str(item)
