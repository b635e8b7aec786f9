"""The rows of one table of the evidence that match an indicator, grouped into selectors."""

from urllib.parse import unquote

import polars as pl

from idskit.analysis.indicators.descriptions import CONTACT, EXPIRED, INBOUND, LOOKUP, OTHER_PORT
from idskit.analysis.indicators.matching import IndicatorIndex
from idskit.utils.factorize import map_distinct_values

HIT_KEY = (
    *("src", "sport", "dst", "dport", "protocol", "name", "domain", "since", "until"),
    *("text", "files", "relation", "mismatch", "is_shared"),
)

_ROW_COLUMNS = ("src", "sport", "dst", "dport", "protocol", "name", "start")
_OPTIONAL_DTYPES = {"domain": pl.String, "uri": pl.String, "is_failed": pl.Boolean}
_URL_AUTHORITY = r"(?i)^[a-z]+://[^/]*"  # in a request to a proxy


def find_hits(
    table: str, rows: pl.DataFrame, index: IndicatorIndex, answer_matches: pl.DataFrame
) -> pl.DataFrame:
    """Return a row per `HIT_KEY`, with `is_failed` if all of its connections failed.

    `answer_matches` are the matches of DNS answers, with the `src` and `name` of their queries.
    """
    rows = rows.select(
        *_ROW_COLUMNS,
        *(
            pl.col(name) if name in rows else pl.lit(None, dtype).alias(name)
            for name, dtype in _OPTIONAL_DTYPES.items()
        ),
    ).with_row_index()
    addresses = index.match_addresses(
        pl.concat([rows["src"].unique(), rows["dst"].unique()]).unique()
    )
    names = index.match_names(rows["name"].unique())
    name_relation = LOOKUP if table == "dns" else CONTACT
    hits = [
        _select_hits(_join_matches(rows, addresses, "dst"), CONTACT, "dport", ("src", "dst")),
        _select_hits(_join_matches(rows, addresses, "src"), INBOUND, "sport", ("src", "dst")),
        _select_hits(
            _filter_paths(_join_matches(rows, names, "name")),
            name_relation,
            None if table == "dns" else "dport",
            ("src", "dst", "dport", "protocol", "name", "domain"),
        ),
    ]
    if table == "dns":
        answered = rows.join(answer_matches, ["src", "name"])
        hits.append(_select_hits(answered, LOOKUP, None, ("src", "dst", "name", "domain")))
    return pl.concat(hits)


def _join_matches(rows: pl.DataFrame, matches: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.join(matches, left_on=column, right_on="value")


def _filter_paths(candidates: pl.DataFrame) -> pl.DataFrame:
    """Return `candidates` without those that need a path which their request lacks."""
    if not candidates["path"].count():
        return candidates
    uri, path = (
        pl.lit(map_distinct_values(cells, lambda text: text and unquote(text), pl.String))
        for cells in (candidates["uri"].str.replace(_URL_AUTHORITY, ""), candidates["path"])
    )
    stem = path.str.strip_suffix("/")
    has_path = uri.str.starts_with(stem) & uri.str.strip_prefix(stem).str.contains("^([/?&,;|]|$)")
    return candidates.filter(pl.col("path").is_null() | has_path)


def _select_hits(
    candidates: pl.DataFrame, relation: str, port_column: str | None, selectors: tuple[str, ...]
) -> pl.DataFrame:
    """Return the hits of each row's most specific indicator. `selectors` identify their rows."""
    is_expired = pl.col("start") > pl.col("valid_until")
    is_other_port = pl.col(port_column) != pl.col("port") if port_column else pl.lit(False)
    mismatch = (
        pl.when(is_other_port).then(pl.lit(OTHER_PORT)).when(is_expired).then(pl.lit(EXPIRED))
    )
    best = (
        candidates.with_columns(mismatch=mismatch)
        .sort(pl.col("mismatch").is_not_null(), ~pl.col("specificity"), "text")
        .unique("index", keep="first")
    )
    # A request's connection and time select it, since no selector has its path.
    is_request = pl.col("path").is_not_null()
    conditions = {
        name: pl.lit(name in selectors)
        | (pl.lit(name == port_column) & pl.col("port").is_not_null())
        | is_request
        for name in ("src", "sport", "dst", "dport", "protocol", "name", "domain")
    }
    expiry = pl.col("valid_until")
    return (
        best.with_columns(
            *(pl.when(condition).then(name).alias(name) for name, condition in conditions.items()),
            since=pl.when(is_request)
            .then("start")
            .when(is_expired)
            .then(expiry + pl.duration(microseconds=1)),
            until=pl.when(is_request).then("start").when(~is_expired).then(expiry),
            relation=pl.lit(relation),
        )
        .group_by(HIT_KEY)
        .agg(pl.col("is_failed").fill_null(False).all())
    )
