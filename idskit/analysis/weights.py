"""The settings of ranking, under `--set ranking.KEY=VALUE`."""

from idskit.contracts.settings import Settings


class RankingSettings(Settings):
    """What each signal adds to a finding's score. A lead has 5, and high severity 8."""

    # For behaviors that benign software shows too.
    popular_domain: float = -5
    provider_address: float = -4
    unresolved_address: float = 1.5
    unpopular_domain: float = 0.5
    plain_http: float = 1.5
    unusual_port: float = 2
    keepalive_port: float = -2
    protocol_mismatch: float = 2
    invalid_certificate: float = 2.5
    unreachable_server: float = 0.5
    offline_host: float = -3
    many_clients: float = -1.5
    no_handshake: float = -2.5
    internal_target: float = -1.75
    internal_service: float = -2.5
    inbound: float = -1
    inbound_refused: float = -3
    peer_to_peer: float = -5
    callback: float = 4
    # For all behaviors.
    corroborated: float = 1
    internet_background: float = -2.5
    in_baseline: float = -6
    new_since_baseline: float = 1.5
    model_alerts: float = 1
    indicator: float = 3


SIGNAL_DESCRIPTIONS = {
    "popular_domain": "the domain is among the most used on the Internet",
    "provider_address": "the address belongs to a large provider's own services",
    "unresolved_address": "the server is called by address, with no name",
    "unpopular_domain": "the domain is unpopular, and few internal hosts use it",
    "plain_http": "it uses unencrypted HTTP to an unpopular server",
    "unusual_port": "no common service uses the port",
    "keepalive_port": "the port is for push, mail or VPN connections",
    "protocol_mismatch": "the protocol is IRC, or not the port's own",
    "invalid_certificate": "the certificate is self-signed or expired",
    "unreachable_server": "most connections failed",
    "offline_host": "the host reaches almost no web server, so it may be offline",
    "many_clients": "3 or more internal hosts use the destination",
    "no_handshake": "no connection was seen to open, so it may be one old session",
    "internal_target": "the server is internal",
    "internal_service": "the port is a service of local networks",
    "inbound": "an external client calls an internal server",
    "inbound_refused": "the internal server refuses it",
    "peer_to_peer": "the host runs peer-to-peer software",
    "callback": "the server had just connected to the client",
    "corroborated": "the same hosts have a finding of another kind",
    "internet_background": "many Internet hosts probe this network",
    "in_baseline": "the baseline shows the same",
    "new_since_baseline": "it is not in the baseline",
    "model_alerts": "the model alerts on its flows",
    "indicator": "a host or domain is on a list of indicators",
}
