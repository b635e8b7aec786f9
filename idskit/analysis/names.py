"""Host names: normalizing the DNS, HTTP and TLS tables, and joining their names to flows."""

from collections.abc import Iterable

import polars as pl

from idskit.analysis.public_lists import compute_registrable_domains, load_popular_domains

NAME_COLUMNS = {"dns": "query", "http": "host", "tls": "server_name"}
NAME_DTYPES = {"name": pl.String, "domain": pl.String, "is_popular": pl.Boolean}
ADDRESS_PATTERN = r"^(\d+\.\d+\.\d+\.\d+|\[.*|[0-9a-f]*:[0-9a-f:.]*:.*)$"
MAX_NAME_LENGTH = 1024  # DNS allows 253 characters, which an exporter's escapes can lengthen
MAX_ADDRESS_NAME_COUNT = 1_000_000

connection_hash = pl.struct("src", "sport", "dst", "dport").hash().alias("connection")


def normalize_name(name: pl.Expr) -> pl.Expr:
    """Return a name in lowercase, without a port or a final dot. An address becomes null."""
    text = name.str.head(MAX_NAME_LENGTH).str.to_lowercase()
    # A regular expression with a capture group would take several times as long.
    host = text.str.split_exact(":", 0).struct[0].str.strip_suffix(".")
    bare = pl.when(text.str.contains(r"^[^:]*(:\d*)?$")).then(host).otherwise(text)
    return pl.when((bare != "") & ~bare.str.contains(ADDRESS_PATTERN)).then(bare)


def add_domains(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with the `domain` of each `name`, and whether it `is_popular`."""
    if rows["name"].null_count() == len(rows):
        return rows.with_columns(domain=pl.lit(None, pl.String), is_popular=pl.lit(False))
    names = rows["name"].drop_nulls().unique()
    domains = pl.DataFrame({"name": names, "domain": compute_registrable_domains(names)})
    # A name that is itself a suffix, as s3.amazonaws.com is, belongs to the provider.
    owner = pl.coalesce("domain", pl.col("name").str.extract(r"([^.]+\.[^.]+)$"))
    is_popular = owner.is_in(load_popular_domains().implode())
    joined = rows.join(domains.with_columns(is_popular=is_popular), "name", "left")
    return joined.with_columns(pl.col("is_popular").fill_null(False))


def merge_dns_messages(dns: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each transaction: a query, its retries and copies, and its response."""
    key = (connection_hash, "transaction_id", "name", "query_type")
    minute = pl.col("start").dt.epoch("s") // 60  # a client may reuse its port and id
    ordered = dns.with_columns(transaction=pl.struct(*key, minute).hash())
    if ordered["transaction"].n_unique() == len(dns):
        return dns
    return (
        ordered.sort("start", "file", "row")
        .group_by("transaction")
        .agg(pl.exclude("response_code").first(), pl.min("response_code"))
        .select(dns.columns)
    )


def merge_http_messages(http: pl.DataFrame) -> pl.DataFrame:
    """Return `http` with each response that is a record of its own merged into its request."""
    if http.is_empty():
        return http
    http = http.with_columns(connection_hash).sort("connection", "start", "file", "row")
    # Requests may share a time, as when Suricata logs them together. Only another file repeats one.
    request = pl.struct("connection", "start", "method", "uri").hash()
    http = http.filter(pl.col("file") == pl.min("file").over(request))
    is_response = (
        pl.col("method").is_null()
        & pl.col("method").shift().is_not_null()
        & (pl.col("connection") == pl.col("connection").shift())
    ).fill_null(False)
    next_status = pl.when(is_response).then("status_code").shift(-1)
    merged = http.with_columns(status_code=pl.coalesce("status_code", next_status))
    return merged.filter(~is_response).drop("connection")


def build_address_names(pairs: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the most frequent `name` of each `dst`, from frames of `dst` and `name`."""
    totals = pl.DataFrame(schema={"dst": pl.String, "name": pl.String, "len": pl.UInt32})
    for chunk in pairs:
        counts = chunk.drop_nulls().group_by("dst", "name").len()
        totals = pl.concat([totals, counts]).group_by("dst", "name").sum()
        if len(totals) > MAX_ADDRESS_NAME_COUNT:
            totals = totals.top_k(MAX_ADDRESS_NAME_COUNT // 2, by=["len", "dst", "name"])
    ranked = totals.sort("len", "name", descending=[True, False])
    return ranked.unique("dst", keep="first").select("dst", address_name="name")


def add_flow_names(
    flows: pl.DataFrame, http: pl.DataFrame, tls: pl.DataFrame, address_names: pl.DataFrame
) -> pl.DataFrame:
    """Return `flows` with `name`, `domain`, `is_popular` and the flags of their records.

    The name is that of the connection's own TLS or HTTP record, or else of its address. The
    records also give `service` where the exporter does not.
    """
    is_forwarded = (pl.col("method") == "CONNECT") | pl.col("uri").str.starts_with("http://")
    # A client may put the server's own address in the URI.
    is_proxied = is_forwarded & (pl.col("name").is_not_null() | pl.col("is_dst_internal"))
    records = pl.concat(
        [
            http.select(
                connection_hash,
                "start",
                "name",
                is_proxied=is_proxied,
                layer=pl.lit("http"),
                is_host_missing=pl.col("method").is_not_null() & pl.col("name").is_null(),
            ),
            tls.drop_nulls("name").select(
                connection_hash,
                "start",
                "name",
                is_proxied=False,
                layer=pl.lit("ssl"),
                is_host_missing=False,
            ),
        ]
    ).drop_nulls("start")
    if records.is_empty() and tls.is_empty():
        flows = flows.with_columns(
            name=pl.lit(None, pl.String),
            is_proxied=False,
            is_host_missing=False,
            is_certificate_invalid=False,
        )
    else:
        flows = _join_records(flows.with_columns(connection_hash), records, tls)
    if not address_names.is_empty():
        is_direct = ~pl.col("is_dst_internal")  # a proxy would get its most frequent site name
        name = pl.coalesce("name", pl.when(is_direct).then("address_name"))
        flows = (
            flows.join(address_names, "dst", "left").with_columns(name=name).drop("address_name")
        )
    return add_domains(flows)


def _join_records(flows: pl.DataFrame, records: pl.DataFrame, tls: pl.DataFrame) -> pl.DataFrame:
    """Give each flow the record of its connection that is nearest in time, as ports are reused."""
    records = records.with_columns(is_proxied=pl.col("is_proxied").any().over("connection"))
    keys = flows.select("connection", "start").with_row_index().drop_nulls()
    keys = keys.filter(pl.col("connection").is_in(records["connection"].implode()))
    nearest = keys.sort("start").join_asof(
        records.sort("start", "layer", "name"),
        on="start",
        by="connection",
        strategy="nearest",
        check_sortedness=False,
    )
    flows = flows.with_row_index().join(nearest.drop("connection", "start"), "index", "left")
    is_tls = pl.col("connection").is_in(tls.select(connection_hash).to_series().implode())
    invalid = tls.filter("is_certificate_invalid").select(connection_hash).to_series().implode()
    return flows.with_columns(
        pl.col("is_proxied", "is_host_missing").fill_null(False),
        service=pl.coalesce("service", "layer", pl.when(is_tls).then(pl.lit("ssl"))),
        is_certificate_invalid=pl.col("connection").is_in(invalid),
    ).drop("index", "layer", "connection")
