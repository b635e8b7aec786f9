"""Commands that continue an investigation, quoted for a POSIX shell."""

import os
import shlex
from collections.abc import Collection

from idskit.report.defang import defang_command
from idskit.report.incidents.hosts import Lead
from idskit.utils.ip_addresses import INVALID_ADDRESS, pack_address
from idskit.workflows.scoring.results import ScoreReport

CAPTURE_FORMAT = "pcap"
MAX_PATHS_LENGTH = 400  # characters; longer lists of inputs are given once, as "$@"

Command = list[str]  # quoted words; an option and its value are one element


def list_commands(
    report: ScoreReport, lead: Lead, internal_hosts: Collection[str]
) -> list[Command]:
    """Return the commands that profile the incident's main host, and extract its traffic."""
    incident, paths = lead.incident, _quote_paths(report)
    if get_paths_command(report):
        paths = ['"$@"']
    is_capture = all(file.format == CAPTURE_FORMAT for file in report.files)
    output = f"--out {incident.id}.{'pcap' if is_capture else 'csv'}"
    options = [f"{name} {quote_argument(value)}" for name, value in report.invocation.options]
    commands = [["idskit extract", *paths, f"--incident {incident.id}", output, *options]]
    if address := _select_address(lead, internal_hosts):
        commands.insert(0, ["idskit host", quote_argument(address), *paths, *options])
    return commands


def get_paths_command(report: ScoreReport) -> Command:
    """Return the command that defines "$@", or nothing if the paths are short enough to repeat."""
    paths = _quote_paths(report)
    return ["set --", *paths] if sum(map(len, paths)) > MAX_PATHS_LENGTH else []


def quote_argument(text: str) -> str:
    """Return `text` as one shell word that has only printable characters."""
    if text.isprintable():
        return defang_command(shlex.quote(text))
    escaped = (
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\{byte:03o}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"


def _select_address(lead: Lead, internal_hosts: Collection[str]) -> str | None:
    """Return the address on the side with fewer hosts, preferring an internal one."""
    sides = [(lead.source_count, lead.sources)]
    if not lead.is_through_resolver:
        sides.append((lead.incident.target_count, lead.incident.targets))
    candidates = [
        (count, hosts[0] not in internal_hosts, index, hosts[0])
        for index, (count, hosts) in enumerate(sides)
        if hosts and pack_address(hosts[0]) != INVALID_ADDRESS
    ]
    return min(candidates)[-1] if candidates else None


def _quote_paths(report: ScoreReport) -> list[str]:
    paths = (f"./{path}" if path.startswith("-") else path for path in report.invocation.paths)
    return list(map(quote_argument, paths))
