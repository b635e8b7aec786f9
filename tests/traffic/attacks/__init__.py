"""Attack scenarios by name. Each adds records to `traffic` and returns an `Activity`."""

from . import beacons, covert, floods, guessing, scans

ATTACKS = (
    beacons.SCENARIOS | scans.SCENARIOS | guessing.SCENARIOS | floods.SCENARIOS | covert.SCENARIOS
)
