"""Generated domains: malware that searches an algorithm's list for its controller."""

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.analyzers import Analyzer, Evidence, behaviors, score_count

NXDOMAIN = 3


class GeneratedDomainsAnalyzer(Analyzer):
    """Detect a client that looks up many registrable domains that do not exist."""

    behavior = behaviors.GENERATED_DOMAINS
    table = "dns"
    required_fields = ("name", "response_code")
    threshold_measurements = {"min_domain_count": "failed_domain_count"}

    min_domain_count: PositiveInt = 15
    # Of the client's domains in its worst hour. Desktops and bulk lookups stay under 5%.
    min_failure_ratio: PositiveFloat = 0.2

    def detect_findings(self, evidence: Evidence) -> pl.DataFrame:
        """Return a finding for each such domain. All of one client's are one activity."""
        is_failed = pl.col("response_code") == NXDOMAIN
        # A failed name deep under a domain says nothing of the domain itself.
        is_bare = pl.col("name").str.strip_prefix("www.") == pl.col("domain")
        lookups = (
            evidence.dns.drop_nulls(["domain", "response_code"])
            .group_by("src", "domain")
            .agg(
                is_failed=(is_failed & is_bare & ~pl.col("is_popular")).all(),
                hour=pl.min("start").dt.truncate("1h"),
            )
        )
        count = pl.col("failed_domain_count")
        hours = lookups.group_by("src", "hour").agg(
            count=pl.sum("is_failed"), ratio=pl.mean("is_failed")
        )
        clients = (
            hours.filter(pl.col("ratio") >= self.min_failure_ratio, pl.col("count") >= 3)
            .group_by("src")
            .agg(count=pl.sum("count"), failure_ratio=pl.max("ratio"))
            .filter(pl.col("count") >= self.min_domain_count)
        )
        return (
            lookups.filter("is_failed")
            .join(clients, "src")
            .with_columns(failed_domain_count=pl.len().over("src"))
            .select(
                "src",
                "domain",
                "failed_domain_count",
                "failure_ratio",
                score=score_count(count, self.min_domain_count) + 1,
            )
        )
