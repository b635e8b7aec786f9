"""Each generated attack is one lead, and each generated benign workload is none."""

import random

import pytest

from tests.analysis.support import includes_hosts, list_leads, score_json
from tests.traffic import ATTACKS, BENIGN, Context, Traffic

SEED = 1


def score_scenario(add_scenario, output_directory, *options):
    traffic = Traffic(SEED)
    activity = add_scenario(traffic, random.Random(SEED), Context(duration=7200))
    return activity, list_leads(score_json(traffic.write_logs(output_directory), *options))


@pytest.mark.parametrize("name", ATTACKS)
def test_attack_is_one_lead_with_its_kind_hosts_and_port(name, tmp_path):
    # An attacker's random address can be in a provider's network.
    expected, leads = score_scenario(ATTACKS[name], tmp_path, "--set=ranking.provider_address=0")
    assert [lead["kind"] for lead in leads] == [expected.kind]
    assert includes_hosts(leads[0], expected.actor, expected.target)
    assert expected.port in ("*", *leads[0]["ports"])


@pytest.mark.parametrize("name", BENIGN)
def test_benign_traffic_has_no_lead(name, tmp_path):
    _, leads = score_scenario(BENIGN[name], tmp_path)
    assert [lead["description"] for lead in leads] == []
