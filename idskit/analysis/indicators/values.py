"""Parsing of indicator values: addresses, networks, domains and URLs, with or without a port.

Each step runs only on the values that need it, so a clean list passes through few of them.
"""

import unicodedata
from collections.abc import Callable

import polars as pl

from idskit.analysis.indicators.addresses import (
    ADDRESS_BITS,
    IPV4_BITS,
    NETWORK_NOTATION,
    convert_to_networks,
    mask_addresses,
    parse_addresses,
)

NOT_UNDERSTOOD = "not understood"
OTHER_TYPE = "not an address, a domain or a URL"
MAX_VALUE_LENGTH = 8192  # bytes
MAX_DOMAIN_LENGTH = 253
MAX_PORT = 65_535

_DEFANGED = r"(?i)[\[({\\\]]| dot |xp|[^\x00-\x7f]"
_REFANG_RULES = {
    r"[\u200b-\u200f\u202a-\u202e\u2060-\u2069\u00ad\ufeff]": "",
    r"(?i) ?[\[({]+ ?(\.|dot) ?[\])}]+ ?| dot |\\\.|\[\.|\.\]|[\u3002\uff0e]": ".",
    r"[\[({]:[\])}]": ":",
    r"\[://\]|:\[//\]": "://",
    r"\[/\]": "/",
    r"(?i)[\[(](@|at)[\])]": "@",
    r"(?i)\bhxxp": "http",
    r"(?i)\bfxp:": "ftp:",
}
_SCHEME = r"^([^/.\s]*:)?//([^/?#@]*@)?"  # any, since defanging alters schemes
_LABEL = r"[a-z0-9_*-]{1,63}"
_DOMAIN = rf"^({_LABEL}\.)+([a-z]{{2,63}}|xn--[a-z0-9-]+)$"
_QUOTE_CATEGORIES = ("Pi", "Pf", "Ps", "Pe")  # Unicode's quotation marks and brackets
# None of these is a top-level domain.
_FILE_NAME = (
    r"\.(exe|dll|sys|bin|dat|tmp|txt|log|pdf|docx?|docm|xlsx?|xlsm|pptx?|rtf|lnk|hta|vbs|js|jar|"
    r"bat|cmd|msi|scr|iso|img|rar|gz|elf|apk|php|aspx?|html?|png|jpe?g|gif|json|csv|ini)$"
)
_OTHER_VALUE = r"(?i)^([0-9a-f]{32,128}|cve-\d+-\d+|[^\s/]+@[^\s/]+)$"  # a hash, CVE or email


def refang_text(texts: pl.Series) -> pl.Series:
    """Return `texts` with hxxp, [.], (dot) and the like undone, without invisible characters."""

    def apply_rules(subset: pl.Series) -> pl.Series:
        for pattern, replacement in _REFANG_RULES.items():
            if subset.str.contains(pattern).any():
                subset = subset.str.replace_all(pattern, replacement)
        return subset

    if texts.str.contains("[.]", literal=True).any():  # often the only kind
        texts = texts.str.replace_all("[.]", ".", literal=True)
    return rewrite_matches(texts, _DEFANGED, apply_rules)


def rewrite_matches(
    texts: pl.Series, pattern: str, rewrite: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Return `texts` with `rewrite` applied to those that contain `pattern`."""
    if not len(indices := texts.str.contains(pattern).arg_true()):
        return texts
    if len(indices) == len(texts):
        return rewrite(texts).alias(texts.name)
    return texts.clone().scatter(indices, rewrite(texts.gather(indices)))


def parse_values(entries: pl.DataFrame) -> pl.DataFrame:
    """Return `entries`, which have refanged `text`, with its parts. A range becomes several rows.

    The parts are `network` and `prefix_length`, or `domain`; `port`; and `path`, which is non-null
    for a URL. `cause` is non-null if the text is no indicator.
    """
    entries = _expand_ranges(entries)
    parts = _split_locations(entries["value"])
    hosts = rewrite_matches(parts["host"], r"^[*.\[]|\.$|[^\x00-\x40\x5b-\x7f]", _normalize_hosts)
    addresses = parse_addresses(hosts)
    is_domain = hosts.str.contains(_DOMAIN) & (hosts.str.len_bytes() <= MAX_DOMAIN_LENGTH)
    is_file_name = is_domain & hosts.str.contains(_FILE_NAME)
    width = pl.when(hosts.str.contains(":", literal=True)).then(ADDRESS_BITS).otherwise(IPV4_BITS)
    host_bits = width - pl.col("mask_length").fill_null(width)
    is_valid = (
        ((pl.col("network").is_not_null() & (host_bits >= 0)) | (is_domain & ~is_file_name))
        & (pl.col("port") <= MAX_PORT).fill_null(True)
        & (pl.col("text").str.len_bytes() <= MAX_VALUE_LENGTH)
    ).fill_null(False)
    parsed = entries.drop("value").hstack(parts).with_columns(network=addresses)
    parsed = parsed.with_columns(
        is_valid=is_valid,
        domain=pl.when(is_valid & is_domain).then(hosts),
        prefix_length=pl.when(is_valid & ~is_domain).then(ADDRESS_BITS - host_bits).cast(pl.UInt8),
    )
    is_other_type = is_file_name
    if not parsed["is_valid"].all():
        is_other_type |= parsed["text"].str.contains(_OTHER_VALUE)
    cause = pl.when(is_other_type).then(pl.lit(OTHER_TYPE)).otherwise(pl.lit(NOT_UNDERSTOOD))
    return parsed.with_columns(
        network=mask_addresses(pl.col("network"), pl.col("prefix_length")),
        cause=pl.when(~pl.col("is_valid")).then(cause),
    ).drop("host", "mask_length", "is_valid")


def _expand_ranges(entries: pl.DataFrame) -> pl.DataFrame:
    """Return `entries` with `value`, which is `text` or one of the networks that it stands for."""
    entries = entries.with_columns(value="text")
    if not (is_range := entries["text"].str.contains(NETWORK_NOTATION)).any():
        return entries
    indexed = entries.with_row_index("order")
    ranges = indexed.filter(is_range)
    networks = pl.Series("value", map(convert_to_networks, ranges["text"]), pl.List(pl.String))
    expanded = pl.concat(
        [indexed.filter(~is_range), ranges.with_columns(networks).explode("value")]
    )
    return expanded.sort("order", maintain_order=True).drop("order")


def _split_locations(values: pl.Series) -> pl.DataFrame:
    """Return the `host`, `mask_length`, `port` and `path` of each value."""
    dtypes = {"mask_length": pl.Int32, "port": pl.Int32, "path": pl.String}
    parts = pl.DataFrame({"host": values}).with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in dtypes.items()
    )
    if not len(indices := values.str.contains("[/:?]").arg_true()):
        return parts
    values = values.gather(indices)
    locations = rewrite_matches(values, "//", lambda urls: urls.str.replace(_SCHEME, ""))
    has_scheme = locations.str.len_bytes() < values.str.len_bytes()
    locations = rewrite_matches(
        locations, r"^[^/]*[?#]", lambda urls: urls.str.replace("[?#]", "/$0")
    )
    hosts, tails = locations.str.splitn("/", 2).struct.unnest()
    has_port = hosts.str.contains(r"^([^:]+|\[.*\]):[0-9]{1,5}$")
    ports = pl.repeat(None, len(hosts), dtype=pl.String, eager=True)
    if has_port.any():
        ports = hosts.str.split(":").list.last().zip_with(has_port, ports)
        hosts = hosts.str.strip_suffix(":" + ports.fill_null("/"))
    is_network = (
        ~has_scheme & tails.str.contains("^[0-9]{1,3}$") & hosts.str.contains("^[0-9.]+$|:")
    )
    is_network = is_network.fill_null(False)
    split = pl.select(
        host=hosts,
        mask_length=pl.when(is_network).then(tails).cast(pl.Int32),
        port=ports.cast(pl.Int32),
        path=pl.when(~is_network & (has_scheme | tails.is_not_null())).then(
            "/" + tails.fill_null("")
        ),
    )
    if len(indices) == len(parts):
        return split
    return pl.DataFrame([column.clone().scatter(indices, split[column.name]) for column in parts])


def _normalize_hosts(hosts: pl.Series) -> pl.Series:
    """Return `hosts` in lowercase ASCII, without brackets, a leading wildcard or a final dot."""
    hosts = hosts.str.strip_chars("[]").str.strip_suffix(".").str.to_lowercase()
    hosts = hosts.str.strip_prefix("*.").str.strip_prefix(".")
    hosts = hosts.str.replace_all(r"[\u2010-\u2013\u2212]", "-")  # a word processor's hyphens
    return rewrite_matches(
        hosts, r"[^\x00-\x7f]", lambda names: pl.Series(map(_encode_domain, names), dtype=pl.String)
    )


def _encode_domain(name: str) -> str:
    """Return `name` in Punycode. The `idna` codec would turn ß into ss, which is another domain."""
    if len(name) > MAX_DOMAIN_LENGTH or not name.isprintable() or "\ufffd" in name:
        return name
    labels = unicodedata.normalize("NFKC", name).split(".")
    if any(unicodedata.category(character) in _QUOTE_CATEGORIES for character in name):
        return name
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels
    )
