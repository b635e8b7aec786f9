"""Public knowledge of domains and addresses, read from installed packages and never fetched."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from idskit.analysis.networks import NetworkSet

POPULAR_DOMAIN_LISTS = ("cisco_top20k", "tranco10k")
# Networks that serve only their owner's services. Those that anyone can rent are not among them.
PROVIDER_NETWORK_LISTS = ("apple", "google", "microsoft-office365-ip", "akamai", "wikimedia")
CLOUD_CUSTOMER_LISTS = ("google-gcp",)  # within `google`
# Blocking one of these would block all its other users: CDNs, resolvers and IP look-ups.
SHARED_NETWORK_LISTS = ("cloudflare", "fastly", "stackpath", "public-dns-v4", "public-dns-v6")
SHARED_DOMAIN_LISTS = ("whats-my-ip",)
DYNAMIC_DNS_LIST = "dynamic-dns"
# Services on which anyone can publish. An entry with a leading dot gives each user a subdomain.
SHARED_HOST_LISTS = ("lots-project", "url-shortener", "public-ipfs-gateways", "link-in-bio")


def _get_package_directory(package: str) -> Path:
    """Return a package's directory without importing it."""
    spec = find_spec(package)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent


def _read_warning_list(name: str) -> list[str]:
    directory = _get_package_directory("pymispwarninglists") / "data/misp-warninglists/lists"
    entries: list[str] = json.loads((directory / name / "list.json").read_bytes())["list"]
    return entries


@cache
def _load_suffix_rules() -> pl.Series:
    """Return the Public Suffix List's rules, private ones included, in their ASCII form."""
    path = _get_package_directory("publicsuffixlist") / "public_suffix_list.dat"
    rules = (line for line in path.read_text("utf-8").split("\n") if line and line[:2] != "//")
    return pl.Series([rule if rule.isascii() else rule.encode("idna").decode() for rule in rules])


def compute_registrable_domains(names: pl.Series) -> pl.Series:
    """Return each lowercase name's registrable domain, or null if it is under no public suffix."""
    rules = _load_suffix_rules()
    wildcard_parents = rules.filter(rules.str.starts_with("*.")).str.slice(2).implode()
    exceptions = rules.filter(rules.str.starts_with("!")).str.slice(1).implode()
    max_label_count = int(rules.str.count_matches(".", literal=True).to_numpy().max()) + 2
    # Only the last labels matter, and they repeat far more than whole names do.
    labels = names.str.split(".").list.tail(max_label_count)
    frame = pl.DataFrame(
        {"labels": labels, "domain": pl.Series([None] * len(names), dtype=pl.String)}
    )
    pending = frame.with_row_index().select("index", "labels")
    domains = frame["domain"]
    parents = _load_rule_parents()
    for count in range(1, max_label_count + 1):
        if pending.is_empty():
            break
        suffix, parent = (pl.col("labels").list.tail(n).list.join(".") for n in (count, count - 1))
        step = pending.with_columns(suffix=suffix).with_columns(
            is_exception=pl.col("suffix").is_in(exceptions),
            is_public=pl.col("suffix").is_in(rules.implode()) | parent.is_in(wildcard_parents),
            has_more=pl.col("labels").list.len() > count,
        )
        matched = step.filter("is_public").select(
            "index",
            domain=pl.when("is_exception")
            .then("suffix")
            .when("has_more")
            .then(pl.col("labels").list.tail(count + 1).list.join(".")),
        )
        domains = domains.scatter(matched["index"], matched["domain"])
        pending = step.filter("has_more", pl.col("suffix").is_in(parents)).select("index", "labels")
    return domains


@cache
def _load_rule_parents() -> pl.Series:
    """Return every proper suffix of a rule, as one list. Only these can lead to a longer match."""
    rules = (rule.split(".") for rule in _load_suffix_rules())
    parents = {".".join(labels[index:]) for labels in rules for index in range(1, len(labels))}
    return pl.Series(list(parents)).implode()


@cache
def load_popular_domains() -> pl.Series:
    """Return the registrable domains of the popularity lists, except dynamic DNS providers."""
    names = pl.Series(
        [name for source in POPULAR_DOMAIN_LISTS for name in _read_warning_list(source)]
    )
    domains = compute_registrable_domains(names.str.to_lowercase()).drop_nulls().unique()
    dynamic = pl.Series(_read_warning_list(DYNAMIC_DNS_LIST)).str.strip_prefix(".")
    return domains.filter(~domains.is_in(dynamic.implode()))


def match_shared_hosts(names: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return whether each name is known to serve many unrelated users, and whether it may.

    Any subdomain of a popular domain may, unless the provider gives each tenant one.
    """
    services, popular_names = (
        pl.Series([name for source in sources for name in _read_warning_list(source)])
        for sources in (SHARED_HOST_LISTS, POPULAR_DOMAIN_LISTS)
    )
    names = names.str.strip_prefix("www.")
    domains = compute_registrable_domains(names)
    is_tenant = (
        names.str.splitn(".", 2)
        .struct[1]
        .is_in(services.filter(services.str.starts_with(".")).str.slice(1).implode())
    )
    known_names = pl.concat([services.str.strip_prefix("."), popular_names])
    # A name without a registrable domain is a public suffix, such as s3.amazonaws.com, or private.
    is_public_suffix = domains.is_null() & compute_registrable_domains("a." + names).is_not_null()
    is_popular = domains.is_in(load_popular_domains().implode()).fill_null(False)
    is_known = names.is_in(known_names.implode()) | is_public_suffix
    is_known |= is_popular & (names == domains)
    return is_known, is_known | (is_popular & ~is_tenant)


@cache
def _load_network_set(list_names: tuple[str, ...]) -> NetworkSet:
    return NetworkSet(network for name in list_names for network in _read_warning_list(name))


def match_provider_addresses(addresses: pl.Series) -> pl.Series:
    """Return whether each address belongs to a large provider's own services."""
    is_owned = _load_network_set(PROVIDER_NETWORK_LISTS).match_addresses(addresses)
    return is_owned & ~_load_network_set(CLOUD_CUSTOMER_LISTS).match_addresses(addresses)


def match_shared_addresses(addresses: pl.Series) -> pl.Series:
    """Return whether each address is a large provider's, a CDN's or a public resolver's."""
    is_shared = _load_network_set(SHARED_NETWORK_LISTS).match_addresses(addresses)
    return is_shared | match_provider_addresses(addresses)


def match_shared_domains(domains: pl.Series) -> pl.Series:
    """Return whether each domain is that of a public service that malware calls too."""
    names = [
        name.lstrip(".") for source in SHARED_DOMAIN_LISTS for name in _read_warning_list(source)
    ]
    return domains.is_in(names).fill_null(False)
