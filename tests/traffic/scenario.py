"""The input and the result of a scenario, a function of `(traffic, rng, context)`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Context:
    """Internal IPv4 hosts, and the period in which flows start (seconds; at least 600)."""

    client: str = "10.20.1.57"
    server: str = "10.20.2.10"
    resolver: str = "10.20.0.53"
    start: float = 1_767_600_000.0
    duration: float = 6 * 3600

    @property
    def end(self):
        return self.start + self.duration


@dataclass(frozen=True)
class Activity:
    """What an attack scenario expects to be reported. `*` matches any value."""

    kind: str
    actor: str
    target: str
    port: int | str
