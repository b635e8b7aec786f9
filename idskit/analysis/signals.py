"""The conditions on a finding's context that raise or lower its score."""

import polars as pl

from idskit.alerts import services
from idskit.analysis.flow_table import TCP

ORDINARY_PORTS = (
    *(*services.WEB_PORTS, *services.KEEPALIVE_PORTS, *services.VPN_PORTS),
    *(*services.LAN_SERVICE_PORTS, *services.INFRASTRUCTURE_PORTS),
)


def build_destination_signals() -> dict[str, pl.Expr]:
    """Return each signal that applies where benign software shows the same behavior."""
    port = pl.col("dport")
    is_proxied = pl.col("is_proxied")
    has_low_latency = pl.col("has_low_latency").fill_null(False)
    # A site's own public address has the latency of an internal one.
    is_local = pl.col("is_dst_internal") | has_low_latency
    is_outbound = pl.col("is_src_internal") & (~is_local | is_proxied)
    is_internal = pl.col("is_src_internal") & is_local & ~is_proxied
    is_inbound = ~pl.col("is_src_internal") & pl.col("is_dst_internal")
    is_keepalive = port.is_in([*services.KEEPALIVE_PORTS, *services.VPN_PORTS])
    is_unusual_port = ~port.is_in(ORDINARY_PORTS) & ~is_proxied
    # Providers run calls on all sorts of UDP ports, but TCP on the usual ones.
    is_provider = (
        pl.col("is_provider")
        & ~pl.col("is_named")
        & ~(is_unusual_port & (pl.col("protocol") == TCP))
    )
    is_unpopular_server = ~pl.col("is_popular") & ~is_provider
    is_alternate_web = port.is_in(services.ALTERNATE_WEB_PORTS)
    network = r"^(\d+\.\d+\.|[0-9a-f]*:[0-9a-f]*:[0-9a-f]*:)"  # a /16 or a /48
    is_same_site = pl.col("src").str.extract(network) == pl.col("dst").str.extract(network)
    is_same_site |= has_low_latency
    is_lan_service = port.is_in(services.LAN_SERVICE_PORTS)
    return {
        "popular_domain": pl.col("is_popular"),
        "provider_address": is_provider,
        "unresolved_address": ~is_inbound
        & ~(is_internal & is_same_site)
        & is_unpopular_server
        & ~pl.col("is_named")
        & pl.col("is_midstream").ne_missing(True)  # the lookup came before the evidence began
        & (pl.col("has_visible_names") | pl.col("is_host_missing")),
        "unpopular_domain": is_outbound
        & is_unpopular_server
        & pl.col("is_named")
        & (pl.col("client_count") < 3),
        "plain_http": is_outbound & is_unpopular_server & pl.col("is_http") & ~is_proxied,
        "unusual_port": ~is_inbound
        & ~(is_internal & is_same_site)
        & is_unusual_port
        & ~(is_alternate_web & pl.col("is_named")),
        "keepalive_port": is_keepalive,
        "protocol_mismatch": (pl.col("is_http") & (port == 443) & ~is_proxied)
        | pl.col("is_irc")
        | (pl.col("is_unidentified") & port.is_in(services.WEB_PORTS)),
        "invalid_certificate": pl.col("is_certificate_invalid")
        & is_unpopular_server
        & ~(is_internal & is_same_site),
        "unreachable_server": is_outbound
        & pl.col("period").is_not_null()
        & pl.col("is_mostly_failed"),
        "offline_host": pl.col("is_offline") & pl.col("is_mostly_failed") & ~is_unusual_port,
        "many_clients": pl.col("client_count") >= 3,
        "no_handshake": pl.col("is_midstream"),
        "internal_target": is_internal,
        "internal_service": is_internal & is_lan_service,
        "inbound": is_inbound,
        "inbound_refused": is_inbound & pl.col("is_mostly_failed"),
        "peer_to_peer": pl.col("is_peer_to_peer")
        & ~(port.is_in(services.WEB_PORTS) | is_alternate_web & pl.col("is_named"))
        & ~is_internal,
        "callback": pl.col("is_callback") & is_unusual_port & ~pl.col("is_midstream"),
    }
