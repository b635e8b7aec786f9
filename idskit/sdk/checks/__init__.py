"""Conformance checks, which test a component against its contract. See `idskit plugins check`."""

from idskit.sdk.checks.components import assert_conforms, check
from idskit.sdk.checks.evidence import run_analyzer
from idskit.sdk.checks.runner import Outcome
from idskit.sdk.checks.sample_reader import common_flows
from idskit.sdk.checks.synthetic_rows import made_up_rows

__all__ = ["Outcome", "assert_conforms", "check", "common_flows", "made_up_rows", "run_analyzer"]
