"""Sets of IP networks, and the decision of which addresses are internal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_network

import numpy as np
import polars as pl

from idskit.contracts.errors import SettingError
from idskit.utils.ip_addresses import INVALID_ADDRESS, pack_address, pack_addresses

PRIVATE_NETWORKS = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15"),
    *("127.0.0.0/8", "169.254.0.0/16", "fc00::/7", "fe80::/10", "::1/128"),
)
MULTICAST_NETWORKS = ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")
# Narrowest first: a host, a subnet and a site.
CANDIDATE_PREFIX_LENGTHS = {4: (32, 24, 16), 6: (128, 64, 48)}
MIN_UNEXPLAINED_FRACTION = 0.1  # of host pairs with no internal end, below which none is inferred
MIN_COVERAGE = 0.5  # of those pairs, that an inferred network must take part in
MAX_INFERRED_NETWORK_COUNT = 4
MAX_INFERENCE_PAIR_COUNT = 2000


class NetworkSet:
    """Networks in CIDR notation, with a vectorized membership test."""

    def __init__(self, networks: Iterable[str]) -> None:
        bounds = sorted(map(_compute_bounds, networks))
        # Running maxima, so that a range inside another does not hide the rest of it.
        ends = [b""]
        for _, end in bounds:
            ends.append(max(ends[-1], end))
        self._starts = np.array([start for start, _ in bounds], "S16")
        self._ends = np.array(ends, "S16")

    def match_packed(self, packed: np.ndarray) -> np.ndarray:
        """Return whether each row of `pack_addresses` is in one of the networks."""
        keys = np.ascontiguousarray(packed).view("S16").ravel()
        index = np.searchsorted(self._starts, keys, "right")
        is_member: np.ndarray = (
            (index > 0) & (keys <= self._ends[index]) & (keys != INVALID_ADDRESS)
        )
        return is_member

    def match_addresses(self, addresses: pl.Series) -> pl.Series:
        """Return whether each address is in one of the networks."""
        if addresses.is_empty():
            return pl.Series(dtype=pl.Boolean)
        return pl.Series(self.match_packed(pack_addresses(addresses)))


@cache
def get_multicast_networks() -> NetworkSet:
    """Return the multicast ranges and the limited broadcast address."""
    return NetworkSet(MULTICAST_NETWORKS)


def _compute_bounds(network: str) -> tuple[bytes, bytes]:
    address, _, length = network.partition("/")
    width = 128 if ":" in address else 32
    host_mask = (1 << width - int(length or width)) - 1
    first = int.from_bytes(pack_address(address)) & ~host_mask
    return first.to_bytes(16), (first | host_mask).to_bytes(16)


@dataclass(frozen=True)
class InternalNetworks:
    """The networks that count as internal besides private ranges and the sensor's own flags."""

    declared: list[str]  # by --internal
    inferred: list[str]

    def build_network_set(self) -> NetworkSet:
        """Return every internal network, private ranges included."""
        return NetworkSet([*PRIVATE_NETWORKS, *self.declared, *self.inferred])


def parse_networks(values: Sequence[str]) -> list[str]:
    """Return the canonical networks of `--internal` values, each a comma-separated list."""
    try:
        texts = (text for value in values for text in value.replace(",", " ").split())
        return [str(ip_network(text, strict=False)) for text in texts]
    except ValueError as error:
        raise SettingError(f"Invalid --internal: {error}. Example: 192.0.2.0/24") from error


def infer_internal_networks(flows: pl.DataFrame) -> list[str]:
    """Return public networks that are probably the sensor's own, from a sample of flows.

    A sensor sees traffic to and from its own network, so a network that is one end of most pairs
    with no other internal end is internal.
    """
    pairs = (
        flows.group_by("src", "dst")
        .agg(is_local=(pl.col("is_src_internal") | pl.col("is_dst_internal")).any())
        .bottom_k(MAX_INFERENCE_PAIR_COUNT, by=pl.struct("src", "dst").hash())
    )
    private = NetworkSet(PRIVATE_NETWORKS)
    pairs = pairs.filter(~get_multicast_networks().match_addresses(pairs["dst"]))
    min_pair_count = MIN_UNEXPLAINED_FRACTION * len(pairs)
    pairs = _remove_explained_pairs(pairs.filter(~pl.col("is_local")), private)
    inferred: list[str] = []
    while len(pairs) > min_pair_count and len(inferred) < MAX_INFERRED_NETWORK_COUNT:
        if not (network := _find_covering_network(pairs)):
            break
        inferred.append(network)
        pairs = _remove_explained_pairs(pairs, NetworkSet([network]))
    return inferred


def _remove_explained_pairs(pairs: pl.DataFrame, networks: NetworkSet) -> pl.DataFrame:
    is_explained = networks.match_addresses(pairs["src"]) | networks.match_addresses(pairs["dst"])
    return pairs.filter(~is_explained)


def _find_covering_network(pairs: pl.DataFrame) -> str | None:
    """Return the narrowest network in nearly as many pairs as any. A tie goes to the initiator."""
    counts: dict[str, list[int]] = {}  # pairs, and those that it initiated
    for src, dst in pairs.select("src", "dst").iter_rows():
        src_networks = _list_enclosing_networks(src)
        for network in {*src_networks, *_list_enclosing_networks(dst)}:
            count = counts.setdefault(network, [0, 0])
            count[0] += 1
            count[1] += network in src_networks
    best_count = max((count for count, _ in counts.values()), default=0)
    if best_count < MIN_COVERAGE * len(pairs):
        return None
    candidates = [network for network, (count, _) in counts.items() if count >= 0.9 * best_count]
    return max(candidates, key=lambda n: (int(n.partition("/")[2]), counts[n], n))


def _list_enclosing_networks(address: str) -> list[str]:
    try:
        lengths = CANDIDATE_PREFIX_LENGTHS[6 if ":" in address else 4]
        return [str(ip_network((address, length), strict=False)) for length in lengths]
    except ValueError:
        return []
