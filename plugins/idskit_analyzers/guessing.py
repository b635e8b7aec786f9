"""Password guessing: many short sessions that end the same way."""

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import CHANNEL_KEY, Analyzer, Evidence, behaviors, score_count, services
from idskit_analyzers.expressions import (
    compute_similar_fraction,
    is_tcp,
    span_seconds,
    start_seconds,
)

LOGIN_SERVICE_PATTERN = r"\b(ssh|ftp|rdp|rfb|telnet)\b(,|$)"  # as Zeek and Suricata name them
TLS_SERVICE_PATTERN = r"ssl|tls|http"
MAX_SESSION_BYTES = 20_000  # in each direction; a key exchange or a certificate takes about 5,000
MIN_KEY_EXCHANGE_BYTES = 200
MIN_SIMILAR_FRACTION = 0.5
MAX_TIMER_FRACTION = 0.8  # of intervals within 5% of their median, above which it is a monitor
LOGIN_PATH_PATTERN = (
    r"(?i)log[-_]?(in|on)|sign[-_]?(in|on)|auth|session|passw|xmlrpc|security_check"
)
PASSWORD_PARAMETER_PATTERN = r"(?i)[?&](pass(word|wd)?|pwd)="
MAX_FORM_BYTES, MAX_GUESS_SPREAD_BYTES = 300, 24
SPRAYED_PORTS = (445, 1433, 5985, 5986)  # SMB, SQL Server and WinRM take domain accounts
REJECTED_STATUS_CODES = (401, 403)

_SERVICE_KEY = ("src", "protocol", "dport")


class PasswordGuessingAnalyzer(Analyzer):
    """Detect guessing on one host, or spraying across many, on any TCP port."""

    behavior = behaviors.PASSWORD_GUESSING
    required_fields = ("start", "dport", "duration", "is_failed", "src_payload_bytes")
    activity_key = ("src", "dport")
    threshold_measurements = {
        "min_service_attempt_count": "attempt_count",
        "max_service_interval": "interval",
    }

    min_attempt_count: PositiveInt = 10  # on a service that people log in to
    max_interval: PositiveFloat = (
        60  # seconds, the median; slower guessing needs 3 times the attempts
    )
    min_service_attempt_count: PositiveInt = 50  # on any other port
    max_service_interval: PositiveFloat = 2  # seconds
    max_duration: PositiveFloat = 60  # seconds a session

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each channel that is guessed at."""
        sessions = self._select_sessions(evidence)
        by_channel = self._detect_guessing(sessions.with_columns(key="channel"))
        # Spraying tries a few passwords on each of many hosts.
        remaining = sessions.filter(pl.col("is_login") | pl.col("is_other_login")).join(
            by_channel, "channel", "anti"
        )
        # A channel with many sessions was tested above, and one among failures is part of a sweep.
        sweeps = (
            evidence.channels.filter(pl.col("dport").is_in(remaining["dport"].unique().implode()))
            .group_by(_SERVICE_KEY)
            .agg(pl.mean("is_failed"))
            .filter(pl.col("is_failed") > 0.5)
        )
        remaining = remaining.filter(pl.len().over("channel") < self.min_attempt_count).join(
            sweeps, _SERVICE_KEY, "anti"
        )
        sprayed = remaining.with_columns(key=pl.struct(_SERVICE_KEY).hash()).filter(
            pl.col("channel").n_unique().over("key") >= self.min_attempt_count
        )
        sprayed = sprayed.with_columns(
            is_login=pl.col("is_login") | pl.col("dport").is_in(SPRAYED_PORTS)
        )
        return pl.concat([by_channel, self._detect_guessing(sprayed)]).drop("channel")

    def _select_sessions(self, evidence: Evidence) -> pl.DataFrame:
        """Return short, small sessions, with the number of attempts that each stands for."""
        service = pl.col("service").fill_null("")
        is_web = service.str.contains(TLS_SERVICE_PATTERN) & ~service.str.contains("rdp")
        is_login = service.str.contains(LOGIN_SERVICE_PATTERN) | (
            pl.col("dport").is_in(services.INTERACTIVE_LOGIN_PORTS)
            & ~(is_web & pl.col("dport").is_in([22, 23]))
        )
        is_ssh = service.str.contains("ssh", literal=True) | (pl.col("dport") == 22)
        is_other_login = pl.col("dport").is_in(services.SERVICE_LOGIN_PORTS)
        web_ports = [*services.WEB_PORTS, *services.ALTERNATE_WEB_PORTS, *services.DNS_PORTS]
        channels = evidence.channels.filter(
            is_tcp, ~pl.col("is_failed"), ~pl.col("dport").is_in(web_ports)
        )
        sessions = (
            evidence.select_flows(channels)
            .lazy()
            .filter(
                pl.col("duration") <= self.max_duration,
                pl.col("src_payload_bytes").is_between(1, MAX_SESSION_BYTES),
                pl.col("dst_payload_bytes").fill_null(0) <= MAX_SESSION_BYTES,
                pl.col("has_syn").ne_missing(False),
                is_login | is_other_login | ~is_web,
                # A monitor reads SSH's banner, and leaves before the key exchange.
                ~is_ssh | (pl.col("src_payload_bytes") >= MIN_KEY_EXCHANGE_BYTES),
            )
            .select(
                *CHANNEL_KEY, "channel", "sport", "start", "src_payload_bytes", "dst_payload_bytes",
                is_login=is_login, is_other_login=is_other_login,
            )
            .collect()
        )  # fmt: skip
        connection = (*CHANNEL_KEY, "sport")
        logins = evidence.ssh.group_by(connection).agg(pl.max("attempt_count", "is_authenticated"))
        return (
            sessions.join(logins, connection, "left")
            .filter(pl.col("is_authenticated").ne_missing(True))
            .with_columns(pl.col("attempt_count").fill_null(1).clip(lower_bound=1))
        )

    def _detect_guessing(self, sessions: pl.DataFrame) -> pl.DataFrame:
        sessions = sessions.filter(pl.sum("attempt_count").over("key") >= self.min_attempt_count)
        gap = pl.when(pl.col("key") == pl.col("key").shift()).then(start_seconds.diff())
        sent, received = pl.col("src_payload_bytes"), pl.col("dst_payload_bytes")
        summaries = (
            sessions.sort("key", "start")
            .with_columns(interval=gap)
            .group_by("key")
            .agg(
                pl.max("is_login", "is_other_login"),
                attempt_count=pl.sum("attempt_count"),
                has_retries=pl.median("attempt_count") > 1,
                interval=pl.median("interval"),
                pause=pl.quantile("interval", 0.9),
                timer_fraction=compute_similar_fraction(pl.col("interval"), 0.05),
                size_similarity=compute_similar_fraction(sent + received.fill_null(0), 0.2),
                reply_similarity=compute_similar_fraction(received, 0.02),
                request_size_count=sent.n_unique(),
                request_spread=sent.quantile(0.9) - sent.quantile(0.1),
            )
        )
        count, interval = pl.col("attempt_count"), pl.col("interval").fill_null(0)
        is_monitor = (
            (pl.col("timer_fraction") >= MAX_TIMER_FRACTION)
            & (interval >= 15)
            & ~pl.col("has_retries")
        )
        is_login_guessing = (
            pl.col("is_login")
            & ~is_monitor.fill_null(False)
            & ((interval <= self.max_interval) | (count >= 3 * self.min_attempt_count))
        )
        # Polling repeats one request. Guesses differ by a few bytes, and get one refusal.
        has_varied_requests = (pl.col("request_size_count") >= 4) & (pl.col("request_spread") <= 64)
        is_service_guessing = (
            (count >= self.min_service_attempt_count)
            & (
                (interval <= self.max_service_interval)
                | (pl.col("is_other_login") & has_varied_requests & (interval <= self.max_interval))
            )
            & (pl.col("is_other_login") | (pl.col("pause") <= 5 * self.max_service_interval))
            & (pl.col("reply_similarity") >= 0.8)
            & (
                has_varied_requests
                | (pl.col("is_other_login") & (pl.col("timer_fraction") < MAX_TIMER_FRACTION))
            )
        )
        threshold_ratio = (
            pl.when("is_login")
            .then(self.min_attempt_count)
            .otherwise(self.min_service_attempt_count)
        )
        findings = summaries.filter(
            pl.col("size_similarity") >= MIN_SIMILAR_FRACTION,
            is_login_guessing | is_service_guessing,
        ).select(
            "key",
            "attempt_count",
            "interval",
            "size_similarity",
            score=score_count(count / threshold_ratio, 1),
        )
        channels = sessions.unique(["key", "channel"]).select("key", "channel", *CHANNEL_KEY)
        return channels.join(findings, "key").drop("key")


class WebGuessingAnalyzer(Analyzer):
    """Detect guessing through a web form or HTTP authentication."""

    behavior = behaviors.PASSWORD_GUESSING
    table = "http"
    required_fields = ("method", "uri")
    activity_key = ("src", "dport")

    min_attempt_count: PositiveInt = 20
    max_interval: PositiveFloat = 20  # seconds, the mean
    min_rejected_fraction: PositiveFloat = (
        0.8  # Digest and NTLM clients are challenged half the time
    )

    def detect_findings(self, evidence: Evidence) -> pl.LazyFrame:
        """Return a finding for each server with a path that gets many logins."""
        path = pl.col("uri").str.replace(r"\?.*", "")
        is_form = (pl.col("method") == "POST") & pl.col("path").str.contains(LOGIN_PATH_PATTERN)
        post_bytes = pl.col("request_bytes").filter(pl.col("method") == "POST")
        has_password = pl.col("uri").str.contains(PASSWORD_PARAMETER_PATTERN)
        count = pl.col("attempt_count")
        return (
            evidence.http.lazy()
            .filter(~pl.col("is_popular"))
            .with_columns(path=path)
            .group_by(*CHANNEL_KEY, "path")
            .agg(
                attempt_count=pl.len(),
                interval=span_seconds / pl.len(),
                rejected_fraction=pl.col("status_code").is_in(REJECTED_STATUS_CODES).mean(),
                is_form=is_form.sum() >= self.min_attempt_count,
                # A client that renews its session posts the same credentials each time.
                body_size_count=pl.col("request_bytes").filter(is_form).n_unique(),
                # On any other path, the posts differ only by the length of a password.
                has_guess_sizes=(post_bytes.n_unique() >= 4)
                & (post_bytes.quantile(0.9) - post_bytes.quantile(0.1) <= MAX_GUESS_SPREAD_BYTES)
                & (post_bytes.median() <= MAX_FORM_BYTES)
                & (post_bytes.len() >= 5 * self.min_attempt_count),
                password_count=pl.col("uri").filter(has_password).n_unique(),
                has_body_sizes=pl.col("request_bytes").max() > 0,
            )
            .filter(
                count >= self.min_attempt_count,
                pl.col("interval") <= self.max_interval,
                (pl.col("rejected_fraction") >= self.min_rejected_fraction)
                | (
                    pl.col("is_form")
                    & (
                        (pl.col("body_size_count") >= 3)
                        | ~pl.col("has_body_sizes").fill_null(False)
                    )
                )
                | (pl.col("has_guess_sizes") & (pl.col("interval") <= self.max_interval / 4))
                | (pl.col("password_count") >= self.min_attempt_count),
            )
            .select(
                *CHANNEL_KEY,
                "path",
                "attempt_count",
                "interval",
                "rejected_fraction",
                score=score_count(count, self.min_attempt_count),
            )
        )
