"""Validation of workflow arguments, shared by the command line and the Python API."""

from typing import get_args

from idskit.contracts.errors import SettingError

MAX_SEED = 2**30


class ArgumentError(SettingError):
    """An invalid argument. The command line reports it as a usage error."""

    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(parameter, problem)
        self.parameter, self.problem = parameter, problem

    def __str__(self) -> str:
        return f"{self.parameter} {self.problem}"


def validate_false_alarms(false_alarms: float | None) -> None:
    """Raise ArgumentError unless `false_alarms` is None or a fraction in [0, 1)."""
    if false_alarms is not None and not 0 <= false_alarms < 1:
        raise ArgumentError(
            "false_alarms",
            f"must be at least 0 and less than 1, got {false_alarms:g}. For 1%, pass 0.01.",
        )


def validate_seed(seed: int) -> None:
    """Raise ArgumentError unless `seed` is in [0, MAX_SEED]."""
    if not 0 <= seed <= MAX_SEED:
        raise ArgumentError("seed", f"must be at least 0 and at most {MAX_SEED}, got {seed}.")


def validate_choice(parameter: str, value: object, literal_type: object) -> None:
    """Raise ArgumentError for `parameter` unless `value` is a member of `literal_type`."""
    if value not in (choices := get_args(literal_type)):
        raise ArgumentError(parameter, f"must be one of {', '.join(choices)}, got {value!r}.")


def parse_host_address(parameter: str, text: str) -> str:
    """Return the canonical form of an IP address, which may be defanged or in brackets."""
    from idskit.utils.ip_addresses import INVALID_ADDRESS, format_packed_address, pack_address

    bare_text = text.strip().replace("[.]", ".").replace("[:]", ":").strip("[]")
    if (packed := pack_address(bare_text)) == INVALID_ADDRESS:
        raise ArgumentError(parameter, f"must be one IPv4 or IPv6 address, got {text!r}.")
    return format_packed_address(packed)
