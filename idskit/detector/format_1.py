"""Migrating bundle format 1, whose manifest lacks `references` and each column's `usual`.

Both are estimated from the drift profile's benign histogram. No score depends on them.
"""

import json
from bisect import bisect_left
from itertools import accumulate
from typing import Any

TYPICAL_FRACTION = 0.9  # the fraction of benign rows that `usual` covers
MAX_TYPICAL_CODE_COUNT = 4


def migrate_manifest(manifest_json: bytes) -> bytes:
    """Return a format 1 manifest converted to format 2."""
    manifest = json.loads(manifest_json)
    reference_row = []
    for name, profile in manifest["profile"].items():
        if manifest["inputs"]["kinds"][name] == "number":
            profile["usual"] = _estimate_quantiles(
                profile, (1 - TYPICAL_FRACTION) / 2, (1 + TYPICAL_FRACTION) / 2
            )
            reference_row += _estimate_quantiles(profile, 0.5)
        else:
            profile["usual"] = _find_most_frequent_codes(profile)
            reference_row.append(profile["usual"][0])
    return json.dumps(manifest | {"references": [reference_row]}).encode()


def _list_benign_bins(profile: dict[str, Any]) -> list[tuple[float, float]]:
    """Return each histogram bin's upper edge and its fraction of the benign rows."""
    return list(zip([*profile["edges"], profile["high"]], profile["shares"][0], strict=True))


def _estimate_quantiles(profile: dict[str, Any], *levels: float) -> list[float]:
    """Return the bin edge at each quantile level.

    Edges are observed values. An interpolated value, such as a port, might never occur.
    """
    edges, fractions = zip(*_list_benign_bins(profile), strict=True)
    cumulative = list(accumulate(fractions))
    return [edges[bisect_left(cumulative, level * cumulative[-1])] for level in levels]


def _find_most_frequent_codes(profile: dict[str, Any]) -> list[float]:
    bins_by_frequency = sorted(_list_benign_bins(profile), key=lambda pair: -pair[1])
    codes, fractions = zip(*bins_by_frequency[:MAX_TYPICAL_CODE_COUNT], strict=True)
    return list(codes[: bisect_left(list(accumulate(fractions)), TYPICAL_FRACTION) + 1])
