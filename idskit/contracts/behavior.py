"""Kinds of incident, and the scale on which incidents are ranked."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

LEAD_SCORE = 5.0  # an incident with at least this score has medium severity
HIGH_SCORE = 8.0
MAX_COUNT_SCORE = 10.0

PlotKind = Literal[
    "rate", "packets", "intervals", "ports", "targets", "sizes", "names", "volume", "sessions"
]


@dataclass(frozen=True)
class Behavior:
    """A kind of incident, and what a report says of it.

    `template` is a format string. It may use `source`, `target`, `target_address`, `names`,
    `service`, `flows`, `count`, `bytes` and the analyzer's measurements. All other text is literal.
    """

    kind: str
    techniques: tuple[str, ...] = ()  # MITRE ATT&CK ids
    template: str = "{source} sent {flows} to {target} on {service}"
    _: KW_ONLY
    technique_names: Mapping[str, str] = field(default_factory=dict, hash=False)  # by id
    interpretation: str = ""  # one sentence on what the behavior can indicate
    benign_explanations: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    plot: PlotKind = "rate"
