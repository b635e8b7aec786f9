"""Run every command on inputs that populate each list and optional value of its JSON output."""

import json
import shutil
from pathlib import Path

from tests.support import run_cli

RECIPE = Path(__file__).with_name("search.toml")
FROZEN_LOG = Path(__file__).parents[1] / "frozen" / "flows.log"
FAST_TRAINING = ("--set", "model.rounds=8")
START_TIME = 1_767_225_600  # 2026-01-01T00:00Z
ATTACK_TYPES = (None, None, "probe", None, "exploit")  # of consecutive training flows
MALFORMED_LINE = f"{START_TIME}\tCtruncated\t10.0.0.1\n"
ALLOWLIST = "# scanner\nfrom 203.0.113.99 to 10.0.0.0/24 tcp port 22\n"


def make_flow(offset, source, target, port, attack_type=None, **overrides):
    """Return one Zeek record. Only `conn_state` and `history` predict `attack_type`."""
    variation = int(offset * 100) % 389
    return {
        "ts": f"{START_TIME + offset:.2f}",
        "uid": f"C{offset:.2f}",
        "id.orig_h": source,
        "id.orig_p": 40_000 + variation,
        "id.resp_h": target,
        "id.resp_p": port,
        "proto": "tcp",
        "service": "ssl",
        "duration": variation / 400,
        "orig_bytes": 100 + variation,
        "resp_bytes": 200 + variation * 7 % 101,
        "conn_state": "REJ" if attack_type else "SF",
        "missed_bytes": variation % 3,
        "history": "Sr" if attack_type == "probe" else "ShAD",
        "orig_pkts": 3,
        "orig_ip_bytes": 220 + variation,
        "resp_pkts": 2,
        "resp_ip_bytes": 280 + variation,
        "label": "Malicious" if attack_type else "Benign",
        "detailedlabel": attack_type or "-",
    } | overrides


def make_training_flows():
    flows = [
        make_flow(
            index * 7.01,
            f"10.0.0.{index % 20}",
            "10.0.1.1",
            440 + index % 7,
            ATTACK_TYPES[index % 5],
        )
        for index in range(700)
    ]
    # Other connections with the same features. An exact copy would count once.
    repeated_flow = flows[0] | {"uid": "Crepeated", "id.orig_p": 39_998}
    conflicting_flow = flows[0] | {"uid": "Cconflicting", "id.orig_p": 39_999}
    conflicting_flow |= {"label": "Malicious", "detailedlabel": "probe"}
    return [*flows, repeated_flow, conflicting_flow]


def make_incident_flows():
    """Return attacks that form each kind of incident, and benign flows with each kind of drift."""
    patterns = [  # flow count, seconds between flows, source, target, port, overrides
        (20, 1, "203.0.113.1", "10.1.0.1", None, {}),
        (20, 1, "203.0.113.2", "10.2.0.{}", 8002, {}),
        (20, 1, "192.0.2.{}", "10.3.0.1", 8003, {}),
        (8, 1, "203.0.113.4", "10.4.0.1", 22, {}),
        (250, 0.01, "203.0.113.5", "10.5.0.1", 80, {}),
        (12, 60, "203.0.113.6", "10.6.0.1", 443, {}),
        (8, 1, "203.0.113.7", "10.7.0.1", 8007, {"orig_ip_bytes": 100_000}),
        (20, 1, "203.0.113.8", "10.8.0.1", None, {"id.orig_p": 53}),
        (12, 1, "203.0.113.9", "10.9.0.{}", None, {}),
        (25, 1, "198.51.100.{}", "10.10.0.{}", None, {}),
        (3, 1, "-", "-", 8011, {}),
        (3, 1, "203.0.113.99", "10.0.0.1", 22, {}),
    ]
    attacks = [
        make_flow(
            index * interval,
            src.format(index),
            dst.format(index),
            port or 50_000 + index,
            "probe",
            **overrides,
        )
        for flow_count, interval, src, dst, port, overrides in patterns
        for index in range(flow_count)
    ]
    drift = {"service": "quic", "missed_bytes": "-"}
    drifted = [
        make_flow(index * 3.01, "10.0.0.3", "10.0.1.1", 443, **drift) for index in range(100)
    ]
    benign = [flow for flow in make_training_flows() if flow["label"] == "Benign"][:20]
    return sorted(attacks + drifted + benign, key=lambda flow: flow["ts"])


def write_zeek_log(path, flows):
    header = "#separator \\x09\n#path\tconn\n#fields\t" + "\t".join(flows[0]) + "\n"
    first_line, *other_lines = ("\t".join(map(str, flow.values())) + "\n" for flow in flows)
    Path(path).write_text("".join([header, first_line, MALFORMED_LINE, *other_lines]))


def write_inputs():
    Path("logs").mkdir()
    write_zeek_log("train.log", make_training_flows())
    write_zeek_log("logs/attacks.log", make_incident_flows())
    Path("logs/readme.txt").write_text("Not a flow file.\n")
    Path("allow.txt").write_text(ALLOWLIST)
    shutil.copy(FROZEN_LOG, "frozen.log")


def run_commands():
    """Return the JSON documents by command name. Files go to the working directory."""
    documents = {}

    def run_command(name, *arguments, exit_status=0):
        result = run_cli(*name.split(), *arguments, "--json")
        assert result.exit_status == exit_status, result.stderr
        documents.setdefault(name, []).append(json.loads(result.stdout))

    write_inputs()
    train_command = ("train", "train.log", *FAST_TRAINING, "--name")
    run_command(*train_command, "base", "--seeds", 2, "--false-alarms", 0.01)
    run_command(*train_command, "sampled", "--test", "train.log", "--set", "sample.most_rows=100")
    run_command(*train_command, "hosts", "--recipe", RECIPE, "--set", "features.context=true")
    run_command(*train_command, "leaky", "--recipe", RECIPE, "--set", "split.after=scale")
    run_command("tune", "frozen.log", "--name", "tuned", "--recipe", RECIPE, "--trials", 2)
    run_command("calibrate", "frozen.log", "--model", "base", "--name", "calibrated")
    run_command("inspect", "logs")
    score_command = (
        "score",
        "logs",
        "--model",
        "base",
        "--allow",
        "allow.txt",
        "--since",
        "2025-01-01",
    )
    for suffix in ("csv", "jsonl", "parquet"):
        run_command(
            *score_command, "--all", "--out", f"alerts.{suffix}", "--fail-on-alert", exit_status=4
        )
    run_command("score", "train.log", "--model", "base")  # no drift, so it has `false_alarms`
    run_command("explain", "train.log", "--model", "base", "--row", 4)
    run_command("compare", "base@1", "base@2", "leaky", "--on", "train.log", "--on", "frozen.log")
    run_command("compare", "base@1", "hosts", "leaky", "--on", "logs/attacks.log")
    run_command("demo")

    run_command("models alias", "base@2", "production")
    run_command("models tag", "base@2", "reviewed")
    run_command("models note", "base@2", "A note.")
    run_command("models list")
    for name in ("base", "sampled", "leaky", "calibrated"):
        run_command("models show", name)
        run_command("models export", name, f"{name}.idskit")
    run_command("models import", "base.idskit", "--name", "imported")
    run_command("models import", "base.idskit", "--name", "imported")
    run_command("models delete", "imported@1", "--yes")
    Path("corrupt.idskit").write_bytes(Path("base.idskit").read_bytes()[:100])
    run_command("models verify", "base", "./corrupt.idskit", exit_status=1)

    run_command("plugins list")
    for name in ("zeek", "min-max", "centres", "default"):
        run_command("plugins check", name)
    run_command("plugins new", "acme-flows")
    return documents
