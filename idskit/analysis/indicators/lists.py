"""Lists of indicators: one or more per line, with comments, descriptions or hosts-file syntax."""

import polars as pl

from idskit.analysis.indicators.addresses import IPV4_PATTERN
from idskit.analysis.indicators.values import parse_values, refang_text, rewrite_matches

COMMENT_LINE = r'^"?(#|;|!|//(\s|$)|```|\[Adblock|sep=.$)|^[\s,;"|=*-]*$'
VALUE_NAME = (  # of a column, a key or a section that holds indicators, as lowercase words
    r"((dst|dest|destination|src|source|remote|c2|malicious|bad|attribute|threat) ?)?"
    r"((indicator|ioc|observable|artifact)s?( value)?|value|ip(v[46])?s?( ?addr(ess(es)?)?)?|"
    r"address(es)?|cidr|networks?|subnet|domains?( ?name)?|hosts?( ?name)?|fqdn|ur[li]s?)"
)
_HEADING = rf'(?i)^"?{VALUE_NAME.replace(" ", "[ _]")}[\s":,;]*$'
_QUOTES = "\"'`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
NEEDS_SPLITTING = rf"[\s,;|<>()^={_QUOTES}]|\*\*"
_TRAILING_COMMENT = r"\s(#|//\s).*"
# What a hosts file, dnsmasq or a report writes before an indicator.
_PREFIX = (
    r"(?i)^((0\.0\.0\.0|0|127(\.\d+){3}|::1?|(10\.\d+|192\.168)\.\d+\.\d+)\s+(?<name>\S*[a-z])|"
    r"(address|server|local)=/(?<zone>[^/]+)/.*|\|\|(?<rule>[^\^]+)\^.*|"
    r"(([-*\u2022]|\d+[.)]|(ip(v[46])?|address|domain|host(name)?|url|c2|ioc)s?:?)\s+)+)"
)
_HOSTS_BOILERPLATE = (
    r"^[0-9a-f.:%lo]+\s+(localhost(\.localdomain)?|local|broadcasthost|ip6-\w+|0\.0\.0\.0)(\s|$)"
)
_FIELD_SEPARATOR = r"[,;|\t]"
_PUNCTUATION = f"{_QUOTES}<>()"


def parse_list(lines: pl.DataFrame) -> pl.DataFrame:
    """Return the result of `parse_values` for `lines`, which have `position` and stripped `text`.

    A line yields its first indicator and those that directly follow it, since a later one is
    usually a reference. A line without any yields one row with a `cause`.
    """
    lines = lines.filter(
        ~pl.col("text").str.contains(f"{COMMENT_LINE}|{_HOSTS_BOILERPLATE}|{_HEADING}")
    )
    # Most hosts files have this prefix, without which a line needs no splitting.
    lines = lines.with_columns(lines["text"].str.strip_prefix("0.0.0.0 "))
    texts = refang_text(lines["text"])
    needs_splitting = texts.str.contains(NEEDS_SPLITTING)
    refanged = lines.with_columns(texts)
    if not needs_splitting.any():
        return parse_values(refanged)
    complex_lines = refanged.with_columns(is_defanged=texts != lines["text"]).filter(
        needs_splitting
    )
    return pl.concat(
        [parse_values(refanged.filter(~needs_splitting)), parse_phrases(complex_lines)]
    )


def parse_phrases(phrases: pl.DataFrame) -> pl.DataFrame:
    """Return what `parse_list` does, for refanged `text` of several words, with `is_defanged`."""
    phrases = phrases.with_row_index("phrase")
    tokens = parse_values(_split_tokens(phrases))
    # In a sentence, only an address or a defanged name is unambiguously an indicator.
    can_start = pl.col("is_field_start") | pl.col("network").is_not_null() | pl.col("is_defanged")
    is_valid = pl.col("cause").is_null()
    is_line_start = pl.col("phrase").ne_missing(pl.col("phrase").shift())

    def count_in_line(condition: pl.Expr) -> pl.Expr:
        total = condition.cum_sum()
        return total - pl.when(is_line_start).then(total - condition).forward_fill()

    has_started = count_in_line(is_valid & can_start) > 0
    tokens = tokens.with_columns(has_started=has_started)
    has_ended = count_in_line(pl.col("has_started") & ~is_valid) > 0
    indicators = tokens.filter(pl.col("has_started") & ~has_ended)
    failures = tokens.filter(~pl.col("phrase").is_in(indicators["phrase"].implode()))
    # The token of a recognized type, such as a hash, has the more specific cause.
    failures = failures.sort("cause", nulls_last=True).unique("phrase", keep="first")
    failures = failures.with_columns(phrases["text"].gather(failures["phrase"]))
    return pl.concat([indicators, failures]).drop(
        "phrase", "is_field_start", "is_defanged", "has_started"
    )


def _split_tokens(lines: pl.DataFrame) -> pl.DataFrame:
    """Return a row per word, in order, with whether it starts a delimited field."""
    texts = rewrite_matches(
        lines["text"], _TRAILING_COMMENT, lambda texts: texts.str.replace(_TRAILING_COMMENT, "")
    )
    texts = rewrite_matches(
        texts, _PREFIX, lambda texts: texts.str.replace(_PREFIX, "${name}${zone}${rule}")
    )
    for pattern, replacement in (
        (r"\*\*([^*]+)\*\*", "${1}"),  # Markdown's bold
        (rf"({IPV4_PATTERN}) +[-\u2013] +({IPV4_PATTERN})", "${1}-${2}"),
        (rf"({IPV4_PATTERN})(?: */ *| +(?:mask |netmask )?)(255(?:\.[0-9]+){{3}})", "${1}/${2}"),
        (r"(\.0) */ *([0-9]{1,2})(\s|$)", "${1}/${2}${3}"),  # after a host, it may be a port
        (r"^([\w.-]+)\|([0-9]{1,5})$", "${1}:${2}"),  # MISP's ip|port and hostname|port
        (r"^([0-9a-fA-F:]+)\|([0-9]{1,5})$", "[${1}]:${2}"),
    ):
        if texts.str.contains(pattern).any():
            texts = texts.str.replace_all(pattern, replacement)
    fields = lines.with_columns(texts.str.replace_all(_FIELD_SEPARATOR, "\n").str.split("\n"))
    fields = fields.explode("text").with_row_index("field")
    words = fields.with_columns(pl.col("text").str.replace_all(r"[\s&&[^ ]]", " ").str.split(" "))
    words = words.explode("text").with_columns(pl.col("text").str.strip_chars(_PUNCTUATION))
    words = words.filter(pl.col("text") != "")
    return words.with_columns(
        is_field_start=pl.col("field").ne_missing(pl.col("field").shift())
    ).drop("field")
