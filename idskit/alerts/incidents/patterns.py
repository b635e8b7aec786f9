"""Matching of alerts to communication patterns, by endpoints and time."""

from enum import IntEnum

import polars as pl

MIN_FAN_DEGREE = 10  # ports, targets or sources
MIN_REPEAT_COUNT = 5
# A service with this many times the geometric mean flow count is excluded from a fan pattern.
OUTLIER_FLOW_RATIO = 8
# An episode's idle timeout is the factor times its typical interval, and at least the minimum.
MIN_IDLE_TIMEOUT_SECONDS = 3600
IDLE_TIMEOUT_INTERVAL_FACTOR = 10


class AlertPattern(IntEnum):
    """How the alerts of a group are related. Comparisons depend on the order of the values."""

    PORT_SCAN = 0  # one source, many ports
    HOST_SWEEP = 1  # one source and one port, many targets
    SERVICE_FAN_IN = 2  # many sources, one service
    REPEATED_SERVICE = 3  # one source, one service
    HOST_FAN_IN = 4  # many sources, one host
    SINGLE_SOURCE = 5  # the remaining alerts of one source
    UNADDRESSED = 6  # alerts without addresses
    SCATTERED = 7  # low-priority groups, merged into one


SERVICE_KEY_COLUMNS = ("src", "dst", "protocol", "dport")
PatternMatchResult = tuple[pl.DataFrame, pl.DataFrame]  # (matched, unmatched) alerts
PATTERN_COLUMNS = ("pattern", "key", "idle_timeout", "episode")  # only in matched alerts


def add_grouping_keys(alerts: pl.DataFrame) -> pl.DataFrame:
    """Return `alerts` with `start_time` in Unix seconds and a hash column per grouping key."""
    hashes = {name: pl.col(name).hash(seed) for seed, name in enumerate(SERVICE_KEY_COLUMNS)}
    hashed = alerts.select(**hashes)
    src, dst, port = hashed["src"], hashed["dst"], hashed["protocol"] + hashed["dport"].hash()
    return alerts.with_columns(
        start_time=pl.col("start").dt.epoch("us") / 1e6,
        host_pair=src + dst.hash(),
        service=(src + dst.hash()).hash() + port,
        src_hash=src,
        dst_hash=dst,
        src_and_port=src.hash(1) + port,
        dst_and_port=dst.hash(2) + port,
    )


def match_fan_patterns(alerts: pl.DataFrame) -> PatternMatchResult:
    """Match port scans, host sweeps and service fan-in, and return (matched, unmatched)."""
    alerts = alerts.with_columns(is_distinct=pl.col("service").is_first_distinct())
    service_count = pl.sum("is_distinct")
    degrees = alerts.select(
        port_count=service_count.over("host_pair"),
        target_count=service_count.over("src_and_port"),
        source_count=service_count.over("dst_and_port"),
    )
    port_count, target_count, source_count = (pl.col(name) for name in degrees.columns)
    # Fan-in wins only if its degree is the highest; a port scan wins over a host sweep.
    pattern = (
        pl.when(source_count >= pl.max_horizontal(MIN_FAN_DEGREE, port_count + 1, target_count + 1))
        .then(AlertPattern.SERVICE_FAN_IN.value)
        .when(port_count >= MIN_FAN_DEGREE)
        .then(AlertPattern.PORT_SCAN.value)
        .when(target_count >= MIN_FAN_DEGREE)
        .then(AlertPattern.HOST_SWEEP.value)
    )
    keys_by_pattern = {
        AlertPattern.SERVICE_FAN_IN: "dst_and_port",
        AlertPattern.PORT_SCAN: "src_hash",
        AlertPattern.HOST_SWEEP: "src_and_port",
    }
    alerts = alerts.with_columns(degrees.select(pattern=pattern)).with_columns(
        key=pl.coalesce(
            pl.when(pattern=fan_pattern.value).then(key)
            for fan_pattern, key in keys_by_pattern.items()
        ),
        log_flow_count=pl.len().over("service").log(),
    )
    # Exclude outliers, such as password guessing after a scan or a beacon among unrelated alerts.
    log_count_sum = (pl.col("log_flow_count") * pl.col("is_distinct")).sum()
    mean_log_count = log_count_sum.over("key") / service_count.over("key")
    flow_ratio = (pl.col("log_flow_count") - mean_log_count).exp()
    is_member = pl.col("key").is_not_null() & (flow_ratio < OUTLIER_FLOW_RATIO)
    alerts = alerts.with_columns(key=pl.when(is_member).then("key"))
    return _split_episodes(alerts.drop("is_distinct", "log_flow_count"), MIN_FAN_DEGREE, "service")


def match_repeated_services(alerts: pl.DataFrame) -> PatternMatchResult:
    """Match at least MIN_REPEAT_COUNT alerts from one source to one service."""
    return _split_episodes(
        _assign_pattern(alerts, AlertPattern.REPEATED_SERVICE, pl.col("service")),
        MIN_REPEAT_COUNT,
        "order",
    )


def match_host_fan_in(alerts: pl.DataFrame) -> PatternMatchResult:
    """Match alerts from at least MIN_FAN_DEGREE sources to one host."""
    is_distinct_pair = pl.col("host_pair").is_first_distinct().alias("is_distinct")
    key = pl.when(pl.sum("is_distinct").over("dst_hash") >= MIN_FAN_DEGREE).then("dst_hash")
    alerts = _assign_pattern(alerts.with_columns(is_distinct_pair), AlertPattern.HOST_FAN_IN, key)
    return _split_episodes(alerts.drop("is_distinct"), MIN_FAN_DEGREE, "host_pair")


def group_by_source(alerts: pl.DataFrame) -> pl.DataFrame:
    """Return all `alerts`, assigned to SINGLE_SOURCE episodes by source address."""
    return _split_episodes(
        _assign_pattern(alerts, AlertPattern.SINGLE_SOURCE, pl.col("src_hash")), 1, "order"
    )[0]


def match_unaddressed_alerts(alerts: pl.DataFrame) -> PatternMatchResult:
    """Match the alerts that lack a source or destination address, grouped by verdict."""
    has_addresses = pl.col("src").is_not_null() & pl.col("dst").is_not_null()
    unaddressed = alerts.filter(~has_addresses)
    matched = assign_single_episode(unaddressed, AlertPattern.UNADDRESSED, pl.col("verdict"))
    return matched, alerts.filter(has_addresses)


def assign_single_episode(
    alerts: pl.DataFrame, pattern: AlertPattern, key: pl.Expr
) -> pl.DataFrame:
    """Return `alerts` assigned to `pattern`, with one episode per `key` and no idle timeout."""
    matched = _assign_pattern(alerts, pattern, key.cast(pl.UInt64))
    return matched.with_columns(idle_timeout=float("inf"), episode=pl.lit(0, pl.UInt32))


def _assign_pattern(alerts: pl.DataFrame, pattern: AlertPattern, key: pl.Expr) -> pl.DataFrame:
    return alerts.with_columns(pattern=pattern.value, key=key)


def _split_episodes(
    alerts: pl.DataFrame, min_count: int, distinct_column: str
) -> PatternMatchResult:
    """Split each key's alerts into episodes at gaps longer than the idle timeout.

    An episode matches if it has at least `min_count` distinct values of `distinct_column`.
    """
    has_min_count = alerts.select(
        pl.col("key").is_not_null() & (pl.len().over("key") >= min_count)
    ).to_series()
    unmatched = alerts.filter(~has_min_count)
    alerts = alerts.filter(has_min_count).sort("key", "start_time", "order")
    is_first = pl.col("key").ne_missing(pl.col("key").shift())
    interval = pl.when(~is_first).then(pl.col("start_time").diff())
    typical_interval = pl.col("interval").quantile(0.75, "lower").over("key") * (
        pl.count("interval").over("key") > 2
    )
    alerts = (
        alerts.with_columns(interval=interval)
        .with_columns(
            idle_timeout=pl.max_horizontal(
                IDLE_TIMEOUT_INTERVAL_FACTOR * typical_interval, MIN_IDLE_TIMEOUT_SECONDS
            )
        )
        .with_columns(
            episode=(is_first | (interval > pl.col("idle_timeout")).fill_null(False)).cum_sum()
        )
        .drop("interval")
    )
    is_distinct = (pl.col(distinct_column).hash() + pl.col("episode")).is_first_distinct()
    distinct_counts = alerts.select("episode", is_distinct=is_distinct).select(
        pl.sum("is_distinct").over("episode")
    )
    has_min_count = distinct_counts.to_series() >= min_count
    unmatched = pl.concat(
        rows.drop(PATTERN_COLUMNS, strict=False)
        for rows in (unmatched, alerts.filter(~has_min_count))
    )
    return alerts.filter(has_min_count), unmatched
