"""Detection of generated attacks that are mixed into real benign cases."""

import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import polars as pl

import idskit
from benchmarks.cases import Case, TrueActivity, open_case_analysis
from benchmarks.harness import format_markdown_table
from tests.traffic import ATTACKS, Context, Traffic

SEED = 20_270  # no test uses it
MIN_PERIOD_SECONDS, MAX_PERIOD_SECONDS = 600, 6 * 3600
# Another attack from the same host would corroborate these, so each has a run of its own.
ISOLATED_FAMILIES = ("beacon", "upload", "reverse")


def _get_family(attack_name: str) -> str:
    return attack_name.partition("_")[0]


def _find_most_frequent(hosts: pl.Series, default: str) -> str:
    return min(hosts.mode(), default=default)


def build_context(case: Case) -> Context:
    """Return the busiest internal IPv4 client and server of `case`, its resolver and its period."""
    columns = ("start", "src", "dst", "dport", "is_src_internal", "is_dst_internal")
    with open_case_analysis(case) as run:
        flows = pl.concat(run.analysis.store.read_partitions("flows", columns))
    seconds = flows["start"].drop_nulls().dt.epoch("s").sort()
    duration = min(max(seconds[-1] - seconds[0], MIN_PERIOD_SECONDS), MAX_PERIOD_SECONDS)
    flows = flows.filter(~pl.col("src").str.contains(":"))
    client = _find_most_frequent(flows.filter("is_src_internal")["src"], Context.client)
    flows = flows.filter(pl.col("dst") != client)
    resolver = _find_most_frequent(flows.filter(dport=53)["dst"], Context.resolver)
    servers = flows.filter("is_dst_internal", pl.col("dst") != resolver)["dst"]
    server = _find_most_frequent(servers, Context.server)
    return Context(client, server, resolver, float(seconds[0]), duration)


def group_attacks(attack_names: Sequence[str]) -> Iterator[list[str]]:
    """Yield the attacks of each run: one of an isolated family, or one of each other family."""
    shared = defaultdict(list)
    for name in attack_names:
        if _get_family(name) in ISOLATED_FAMILIES:
            yield [name]
        else:
            shared[_get_family(name)].append(name)
    for names in zip_longest(*shared.values()):
        yield list(filter(None, names))


def generate_attacks(
    names: Sequence[str], context: Context, seed: str, output_directory: str
) -> dict[str, TrueActivity]:
    """Write the attacks `names` as Zeek logs, and return the activity of each."""
    traffic, activities = Traffic(seed), {}
    for name in names:
        activity = ATTACKS[name](traffic, random.Random(f"{seed} {name}"), context)
        activities[name] = TrueActivity(
            (activity.kind,), activity.actor, activity.target, str(activity.port)
        )
    traffic.write_logs(output_directory)
    return activities


def measure_mixing(benign_cases: Sequence[Case]) -> str:
    """Return the results as Markdown. Alternate cases get alternate halves of `ATTACKS`."""
    counts_by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    attempt_counts: Counter[str] = Counter()
    miss_counts: Counter[str] = Counter()
    added_counts: Counter[str] = Counter()  # leads that match no attack, by case
    run_count = 0
    for index, case in enumerate(benign_cases):
        context = build_context(case)
        original_ids = {lead.id for lead in idskit.score(case.path, keep=False).report.leads}
        for names in group_attacks(list(ATTACKS)[index % 2 :: 2]):
            with tempfile.TemporaryDirectory() as directory:
                seed = f"{SEED} {case.path.name} {names[0]}"
                activities = generate_attacks(names, context, seed, directory)
                report = idskit.score([case.path, directory], keep=False).report
            leads = [lead for lead in report.leads if lead.id not in original_ids]
            for name, activity in activities.items():
                is_named = any(map(activity.is_named_by, leads))
                counts_by_kind[activity.kinds[0]].update(
                    attacks=1, found=any(map(activity.is_found_by, leads)), named=is_named
                )
                attempt_counts[name] += 1
                miss_counts[name] += not is_named
                if not is_named:
                    print(f"{case.path.name}: {name} is not named", flush=True)
            run_count += 1
            added_counts[case.path.name] += sum(
                not any(activity.is_found_by(lead) for activity in activities.values())
                for lead in leads
            )
    counts_by_kind["All"] = sum(counts_by_kind.values(), Counter())
    table = format_markdown_table(
        ("Attack", "Mixed in", "Found", "Named", "Named, %"),
        (
            (
                kind.capitalize().replace("Dns", "DNS").replace("Icmp", "ICMP"),
                *(int(counts[key]) for key in ("attacks", "found", "named")),
                f"{100 * counts['named'] / counts['attacks']:.0f}",
            )
            for kind, counts in counts_by_kind.items()
        ),
    )
    misses = ", ".join(
        f"`{name}` ({count} of {attempt_counts[name]})"
        for name, count in (+miss_counts).most_common()
    )
    added = ", ".join(f"{count} in `{name}`" for name, count in (+added_counts).most_common())
    return (
        f"{table}\n\nNot named: {misses or 'none'}.\n\n"
        f"New leads that match no mixed-in attack, summed over {run_count} runs: {added or 'none'}."
    )
