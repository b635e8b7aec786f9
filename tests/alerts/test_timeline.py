"""The timeline's memory does not depend on the times of application records."""

import numpy as np

from idskit.alerts.timeline import MAX_BUCKET_COUNT, TimelineAccumulator


def test_alerts_outside_the_flows_period_allocate_no_buckets():
    timeline = TimelineAccumulator()
    timeline.add_alerts(np.array([0, 100_000]))  # as from a DNS log without flows
    timeline.add_flows(np.array([1000, 1002]))
    timeline.add_alerts(np.array([0, 999, 1000, 1002, 1002, 1003, 100_000]))
    assert [bucket.alerts for bucket in timeline.list_buckets()] == [1, 0, 2]
    assert len(timeline.alert_counts) <= MAX_BUCKET_COUNT
