"""The API function `host`."""

from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address
from typing import TYPE_CHECKING, Unpack

from idskit.api import dataframes
from idskit.api.arguments import DataArgument, PathArgument
from idskit.api.display import DisplayedResult
from idskit.api.scoring import (
    EvidenceOptions,
    ModelReference,
    build_score_request,
    load_optional_model,
)
from idskit.contracts.import_errors import translate_import_errors
from idskit.contracts.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import RenderableType

    from idskit.workflows.host import HostReport


@dataclass(frozen=True)
class HostResult(DisplayedResult):
    """The result of `host`."""

    address: str
    role: str
    flows: int
    report: "HostReport" = field(repr=False)

    @cached_property
    def peers(self) -> "DataFrame":
        """One row per other address, the most significant first."""
        from idskit.analysis.host.traffic import Peer

        return dataframes.convert_dataclasses(self.report.peers, Peer)

    @cached_property
    def services(self) -> "DataFrame":
        """One row per direction, protocol and port."""
        from idskit.analysis.host.traffic import Service

        return dataframes.convert_dataclasses(self.report.services, Service)

    @cached_property
    def timeline(self) -> "DataFrame":
        """One row per period, with its flows and payload."""
        from idskit.analysis.host.traffic import VolumeBucket

        return dataframes.convert_dataclasses(self.report.timeline, VolumeBucket)

    @cached_property
    def names(self) -> "DataFrame":
        """One row per name that the host has, or requested."""
        from idskit.analysis.host.names import HostName

        return dataframes.convert_dataclasses(self.report.names, HostName)

    @cached_property
    def incidents(self) -> "DataFrame":
        """One row per incident that involves the host, in rank order."""
        from idskit.workflows.host import HostIncident

        return dataframes.convert_dataclasses(self.report.incidents, HostIncident)

    def __rich__(self) -> "RenderableType":
        from idskit.report.host import render_host_report

        return render_host_report(self.report)


@translate_import_errors()
def host(
    address: str | IPv4Address | IPv6Address,
    data: DataArgument,
    model: "ModelReference | None" = None,
    *,
    home: PathArgument | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[EvidenceOptions],
) -> HostResult:
    """Return the profile of `address`, with the incidents that `score` has for these arguments."""
    from idskit.workflows.host import profile_host

    request = build_score_request(data, options)
    report = profile_host(load_optional_model(model, home), request, str(address), progress)
    return HostResult(report.address, report.role, report.flows, report)
