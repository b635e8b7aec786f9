import random

import pytest

from tests.analysis.support import RESOLVER, START, add_beacon, add_port_scan, score_json
from tests.rules.support import (
    FLOOD_VICTIM,
    INFECTED_HOST,
    NAMED_SERVER,
    SCANNER,
    SSH_SERVER,
    TUNNEL_CLIENT,
)
from tests.traffic import Traffic
from tests.traffic.values import HEX, draw_token


@pytest.fixture(scope="session")
def case_logs(tmp_path_factory):
    """Two beacons, a scan and guessing by one source, a DNS tunnel, a flood, and benign flows."""
    traffic, rng = add_beacon(Traffic()), random.Random(0)
    add_port_scan(traffic, SCANNER, time=2400)
    for index in range(60):
        time = START + 61 * index
        traffic.add_http(time, INFECTED_HOST, NAMED_SERVER, "c2.bad-example.net", "/", 200, 80)
        traffic.add_ssh(START + 2500 + 3 * index, SCANNER, SSH_SERVER, attempts=3, success=False)
        name = f"{draw_token(rng, 56, HEX)}.example-tunnel.net"
        traffic.add_dns(START + 3000 + index, TUNNEL_CLIENT, RESOLVER, name, ["ok"], "TXT")
        traffic.add_dns(time + 7, TUNNEL_CLIENT, RESOLVER, "www.google.com", ["198.51.100.4"])
    for index in range(400):
        source = f"{11 + index % 80}.{index // 80}.7.9"
        traffic.add_probe(START + 1200 + index / 100, source, FLOOD_VICTIM, 80)
        client, time = f"10.0.3.{index % 50 + 1}", START + rng.uniform(0, 3600)
        traffic.add_connection(time, client, "198.51.100.4", 443, 500, rng.randint(2000, 90_000))
    traffic.add_connection(START + 3000, "10.0.3.1", FLOOD_VICTIM, 80, 300, 5000)
    return traffic.write_logs(tmp_path_factory.mktemp("case"))


@pytest.fixture(scope="session")
def case_report(case_logs):
    return score_json(case_logs)


@pytest.fixture(scope="session")
def case_rules(case_logs, tmp_path_factory):
    """The path of the label rules that `case_logs` exports."""
    score_json(case_logs, "--export", path := tmp_path_factory.mktemp("rules") / "case.rules")
    return path


@pytest.fixture
def case_bundle(train_cached_bundle, case_logs, case_rules):
    return train_cached_bundle(case_logs, "--label-rules", case_rules)
