"""Benign scenarios that resemble attacks, by name. None should give a lead."""

from . import clients, infrastructure

BENIGN = clients.SCENARIOS | infrastructure.SCENARIOS
