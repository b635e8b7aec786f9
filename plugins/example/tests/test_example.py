"""These tests require the package to be installed."""

import numpy as np
from idskit_example.lateral_movement import LateralMovementAnalyzer
from idskit_example.winsorise import Winsorise

from idskit.sdk.checks import assert_conforms, made_up_rows, run_analyzer


def test_every_component_conforms():
    assert_conforms("idskit-example")


def build_sessions(src, interval, **fields):
    session = {"src": src, "dport": 3389, "protocol": 6, "src_payload_bytes": 9000} | fields
    return [session | {"dst": f"10.0.1.{index}", "start": index * interval} for index in range(5)]


def test_lateral_movement_needs_established_sessions_within_the_window():
    flows = [
        *build_sessions("10.0.0.1", interval=60),
        *build_sessions("10.0.0.2", interval=1000),
        *build_sessions("10.0.0.3", interval=60, src_payload_bytes=0),
        *build_sessions("10.0.0.4", interval=60, dport=443),
        *build_sessions("203.0.113.5", interval=60),
    ]
    findings = run_analyzer(LateralMovementAnalyzer(), flows=flows)
    assert findings.select("src", "host_count", "score").rows() == [("10.0.0.1", 5, 5)] * 5


def test_winsorise_clips_only_non_constant_numeric_features():
    rows = made_up_rows()
    outlier = np.full((1, len(rows.features)), 1e9, np.float32)
    (clipped,) = Winsorise(tail=0.1).fit(rows, seed=0).export.native(outlier)
    assert np.isclose(np.mean(rows.x[:, 0] > clipped[0]), 0.1, atol=0.01)
    unclipped_names = [
        feature.name for feature, value in zip(rows.features, clipped, strict=True) if value == 1e9
    ]
    assert unclipped_names == ["constant", "category", "indicator"]
