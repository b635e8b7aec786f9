"""Reading indicator files in every supported format and notation."""

import gzip
import hashlib
import ipaddress
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idskit.analysis.indicators import files
from idskit.contracts.errors import InputError
from idskit.utils.ip_addresses import format_packed_address
from tests.support import write_input_file

HASH = "d41d8cd98f00b204e9800998ecf8427e"
EXPECTED = ["198.51.100.0/24", "203.0.113.7", "evil.test"]


def format_indicator(row):
    host = row["domain"]
    if not host:
        address = format_packed_address(row["network"].to_bytes(16))
        length = row["prefix_length"] - (0 if ":" in address else 96)
        host = address if row["prefix_length"] == 128 else f"{address}/{length}"
    return " ".join(str(part) for part in (host, row["port"], row["path"]) if part is not None)


@pytest.fixture
def read_indicators(tmp_path):
    """A function that returns a file's indicators as sorted text, and its `IndicatorFile`."""

    def read_content(content):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        indicators = files.read_indicator_files([write_input_file(tmp_path, content, "iocs")])
        return sorted(map(format_indicator, indicators.table.to_dicts())), indicators.files[0]

    return read_content


LINES = {
    "203[.]0[.]113[.]7": "203.0.113.7",
    "203.000.113.007": "203.0.113.7",
    "203.0.113.7:4444": "203.0.113.7 4444",
    "203.0.113[.]7[:]4444": "203.0.113.7 4444",
    "203.0.113.7|4444": "203.0.113.7 4444",
    "203.0.113.7\t12": "203.0.113.7",
    "Cobalt Strike server 203.0.113.7 (see example.org)": "203.0.113.7",
    "198.51.100.9/24 ; SBL1": "198.51.100.0/24",
    "198.51.100.*": "198.51.100.0/24",
    "198.51.100.0/255.255.255.0": "198.51.100.0/24",
    "198.51.100.0 - 198.51.100.128": "198.51.100.0/25,198.51.100.128",
    "198.51.100.0 \u2013 198.51.100.1": "198.51.100.0/31",
    "198.51.100.0 255.255.255.0": "198.51.100.0/24",
    "203.0.113.7 / 22": "203.0.113.7",
    "198.51.100.0 / 24": "198.51.100.0/24",
    "\u201cevil.test\u201d": "evil.test",
    "\u2018203.0.113.7\u2019": "203.0.113.7",
    "very\u2011evil.test": "very-evil.test",
    "- **evil.test** (C2)": "evil.test",
    "2001:DB8:0:0::1": "2001:db8::1",
    "2001[:]db8[:][:]1": "2001:db8::1",
    "[2001:db8::1]:443": "2001:db8::1 443",
    "2001:db8::/32": "2001:db8::/32",
    "::ffff:203.0.113.7": "203.0.113.7",
    "Evil.TEST.": "evil.test",
    "evil(dot)test": "evil.test",
    "evil [DOT] test": "evil.test",
    "evil dot test": "evil.test",
    "evil{.}test": "evil.test",
    "evil\\.test": "evil.test",
    "evil\u200b.test\xa0": "evil.test",
    "*.evil.test": "evil.test",
    "||evil.test^$third-party": "evil.test",
    "address=/evil.test/0.0.0.0": "evil.test",
    "0.0.0.0 evil.test # ads": "evil.test",
    "127.0.0.1\ta.evil.test b.evil.test": "a.evil.test,b.evil.test",
    "evil.test CNAME .": "evil.test",
    "- Domain: `evil.test`": "evil.test",
    "calls evil[.]test daily": "evil.test",
    '"evil.test", "203.0.113.7",': "203.0.113.7,evil.test",
    "2026-01-02,evil.test,a trojan,https://example.org/report": "evil.test",
    "Bücher.test": "xn--bcher-kva.test",
    "faß.test": "xn--fa-hia.test",
    "пример.рф": "xn--e1afmkfd.xn--p1ai",
    "hXXps[://]user@Evil[.]test:8443/A/b?c=(1)&d": "evil.test 8443 /A/b?c=(1)&d",
    "hxxp://203.0.113[.]7": "203.0.113.7 /",
    "http://203.0.113.7/24": "203.0.113.7 /24",
    "evil.test/gate.php": "evil.test /gate.php",
    "http://evil.test?id=1": "evil.test /?id=1",
    "http://[2001:db8::1]/a": "2001:db8::1 /a",
}


def test_notations(read_indicators):
    parsed = files.parse_list(pl.DataFrame({"text": list(LINES)}).with_row_index("position"))
    actual = {
        line: ",".join(sorted(map(format_indicator, parsed.filter(position=index).to_dicts())))
        for index, line in enumerate(LINES)
    }
    assert actual == LINES
    indicators, file = read_indicators("\n".join(LINES))
    assert (indicators, file.ignored) == (sorted(",".join(LINES.values()).split(",")), {})


def test_other_entries_are_counted_by_cause(read_indicators):
    lines = [
        *("# a comment", "; another", "", "127.0.0.1 localhost", "evil.test"),
        *("Report of example.org", "203.0.113.256", "203.0.113.0/33", "evil.test:99999"),
        *(HASH, f"{HASH}  dropper", "dropper.exe", "bob[@]evil.test"),
        *("10.0.0.0/8", "0.0.0.0/0", "127.0.0.1", "*a*.com"),
    ]
    indicators, file = read_indicators("\r\n".join(lines))
    assert indicators == ["evil.test"]
    assert file.ignored == {
        "not understood": 4,
        "not an address, a domain or a URL": 4,
        "too broad, such as a whole private range": 4,
    }
    assert file.not_understood[:2] == [
        "'Report of example.org' on line 6",
        "'203.0.113.256' on line 7",
    ]


@pytest.mark.parametrize(
    "content",
    [
        "indicator\n203.0.113.7\n198.51.100.0/24\nevil.test",
        "\ufeffTitle\n\nSource;IOC\nexample.org;203.0.113.7\n;\nx;198.51.100.0/24\n;evil[.]test",
        'IP Address,Domain,Notes\n203.0.113.7,evil.test,"two\nlines"\n198.51.100.0/24\n',
        '# Feed\n# "first_seen","ioc_value","reference"\n"1", "203.0.113.7", "https://example.org"\n'
        '"2", "198.51.100.0/24", ""\n"3", "evil.test", ""\n# Number of entries, 3',
        "#fields\tindicator\tindicator_type\n203.0.113.7\tIntel::ADDR\n"
        "198.51.100.0/24\tIntel::SUBNET\nevil.test\tIntel::DOMAIN\nx.zip\tIntel::FILE_NAME",
        "type,value,to_ids\nip-dst,203.0.113.7,1\nip-src,198.51.100.0/24,1\ndomain,evil.test,1\n"
        "link,https://example.org,1\ndomain,benign.test,0",
        "evil.test,domain\n203.0.113.7,ip\n198.51.100.0/24,network",
        "Indicators,,\nIP,Domain (defanged),Report URL\n203.0.113.7,evil[.]test,http://example.org\n"
        "198.51.100.0/24,,",
        "IP addresses:\n203.0.113.7\n198.51.100.0/24\n\nDomains:\nevil.test",
        "Adresse;Notiz\n203.0.113.7;a\n198.51.100.0/24;b\nevil.test;c",
        "# IPs, domains\n203.0.113.7, 198.51.100.0/24, evil.test",
        "\n".join(EXPECTED).encode("utf-16"),
        gzip.compress("\r".join(EXPECTED).encode(), mtime=0),
        EXPECTED,
        {"data": [{"ioc": value, "reference": "https://example.org"} for value in EXPECTED]},
        "\n".join(json.dumps({"indicator": value}) for value in EXPECTED),
    ],
    ids=range(16),
)
def test_layouts(read_indicators, tmp_path, content):
    indicators, file = read_indicators(content)
    assert indicators == EXPECTED
    assert file.sha256 == hashlib.sha256((tmp_path / "iocs").read_bytes()).hexdigest()


def test_port_column_and_misp_composites_in_csv(read_indicators):
    assert read_indicators("dst_ip,dst_port\n203.0.113.7,443\n")[0] == ["203.0.113.7 443"]
    content = "type,value\nip-dst|port,203.0.113.7|443\ndomain|ip,evil.test|203.0.113.8\n"
    assert read_indicators(content)[0] == ["203.0.113.7 443", "203.0.113.8", "evil.test"]


def build_stix_indicator(number, pattern, **properties):
    identity = {"type": "indicator", "id": f"indicator--{number}", "pattern_type": "stix"}
    return identity | {"modified": "2026-01-01T00:00:00Z", "pattern": pattern} | properties


def test_stix_bundle(read_indicators):
    patterns = [
        "[ipv4-addr:value = '203.0.113.7'] OR [ipv4-addr:value ISSUBSET '198.51.100.0/24']",
        "[domain-name:value IN ('a.test', 'b.test') AND domain-name:value != 'c.test']",
        "[domain-name:value LIKE '%.d.test' OR url:value = 'http://e.test/it\\'s%20OR']",
        "[network-traffic:src_ref.value = '10.0.0.5' AND network-traffic:dst_port = 4444 AND "
        "network-traffic:dst_ref.type = 'ipv6-addr' AND "
        "network-traffic:dst_ref.value='2001:db8::1']",
        "[ipv4-addr:value NOT = '203.0.113.1']",
        f"[file:hashes.'MD5' = '{HASH}']",
    ]
    objects = [
        *(build_stix_indicator(number, pattern) for number, pattern in enumerate(patterns)),
        build_stix_indicator(10, "[url:value = 'x.test']", revoked=True, modified="2026-02-01"),
        build_stix_indicator(10, "[url:value = 'x.test']"),
        build_stix_indicator(11, "[domain-name:value = 'new.test']", modified="2026-02-01"),
        build_stix_indicator(11, "[domain-name:value = 'old.test']"),
        build_stix_indicator(12, "rule r { condition: true }", pattern_type="yara"),
        {"type": "ipv4-addr", "id": "ipv4-addr--1", "value": "192.0.2.1"},
    ]
    indicators, file = read_indicators({"type": "bundle", "objects": objects})
    assert indicators == [
        *("198.51.100.0/24", "2001:db8::1 4444", "203.0.113.7", "a.test", "b.test", "d.test"),
        *("e.test /it's%20OR", "new.test"),
    ]
    assert (file.format, file.ignored["revoked or deleted"], sum(file.ignored.values())) == (
        "STIX",
        1,
        4,
    )
    assert read_indicators({"type": "bundle", "objects": objects[-1:]})[0] == ["192.0.2.1"]


def test_misp_event(read_indicators):
    def build_attribute(attribute_type, value, **properties):
        return {"type": attribute_type, "value": value, "to_ids": True} | properties

    event = {
        "Attribute": [
            build_attribute("ip-dst|port", "203.0.113.7|443"),
            build_attribute("domain|ip", "evil.test|203.0.113.8"),
            build_attribute("domain", "context.test", to_ids=False),
            build_attribute("domain", "deleted.test", deleted=True),
            build_attribute("link", "https://example.org"),
        ],
        "Object": [
            {"Attribute": [build_attribute("url", "hxxp://a.test/b")]},
            {"deleted": True, "Attribute": [build_attribute("hostname", "gone.test")]},
        ],
        "RelatedEvent": [{"Event": {"Attribute": [build_attribute("domain", "related.test")]}}],
    }
    for document in ({"Event": event}, {"response": [{"Event": event}]}, [{"Event": event}], event):
        indicators, file = read_indicators(document)
        assert indicators == ["203.0.113.7 443", "203.0.113.8", "a.test /b", "evil.test"]
        assert (file.format, list(file.ignored.values())) == ("MISP", [1, 1, 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "It has no entries"),
        ("# nothing\nindicator,type\n", "It has no entries"),
        (f"{HASH}\n", "1 is not an address, a domain or a URL"),
        ("a b\n", "1 is not understood, such as 'a b' on line 1"),
        ({"Attribute": [{"type": "domain", "value": "a.test", "to_ids": False}]}, "to_ids"),
        ({"type": "bundle", "objects": []}, "It has no entries"),
        ('{\n"objects": [', "line 2: invalid JSON"),
        ("[" * 200_000, "cannot be read as JSON"),
        ('ioc,note\na.test,ok\nb.test,"open\nc.test,x\n', "line 3: .* Check the quotes"),
        (b"PK\x03\x04\0\0", "binary data"),
    ],
    ids=range(10),
)
def test_file_without_indicators_is_an_error(read_indicators, content, message):
    with pytest.raises(InputError, match=message):
        read_indicators(content)


def test_size_limit(read_indicators, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="which is the limit"):
        read_indicators("evil.test\n" * 11)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.ip_addresses(), st.integers(0, 16)), min_size=1))
def test_networks_equal_those_of_the_standard_library(pairs):
    networks = [
        ipaddress.ip_network((address, address.max_prefixlen - bits), strict=False)
        for address, bits in pairs
    ]
    texts = [f"{address}/{address.max_prefixlen - bits}" for address, bits in pairs]
    parsed = files.parse_values(pl.DataFrame({"text": texts}))
    assert parsed["network"].to_list() == [
        int(network.network_address) + (0xFFFF << 32) * (network.version == 4)
        for network in networks
    ]


FRAGMENTS = ["1", "1.2.3.4", "a.test", "ip", "é", "::", "http://", *'.:/-*[]()|,;"#{\t\n \\?@']


@settings(max_examples=15)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join), max_size=30))
def test_any_text_is_read_or_rejected(tmp_path_factory, lines):
    path = write_input_file(tmp_path_factory.getbasetemp(), "\n".join([*lines, "z.test"]), "iocs")
    try:
        table = files.read_indicator_files([path]).table
    except InputError:
        return
    assert (table["network"].is_null() != table["domain"].is_null()).all()


@pytest.mark.parametrize(
    "content",
    [
        "| IOC | Note |\n|---|:-:|\n| `evil[.]test` | x |\n| **203.0.113.7** | example.org |",
        "sep=,\nioc\nevil.test\n203.0.113.7",
        "ioc,note\n\u201cevil.test\u201d,x\n203.0.113.7,y",
        "#fields\tindicator\tmeta.url\nevil.test\thttp://example.org/a\n203.0.113.7\t-",
        '```json\n[\n{"ioc": "evil.test",\n"source": "example.org"},\n"203.0.113.7"]\n```\n',
        '// A feed\r["evil.test", "203.0.113.7"]',
    ],
    ids=range(6),
)
def test_formatting_and_references_are_no_entries(read_indicators, content):
    indicators, file = read_indicators(content)
    assert (indicators, file.ignored) == (["203.0.113.7", "evil.test"], {})


def test_json_keys_qualify_values_as_csv_columns_do(read_indicators):
    records = [
        {"ip_address": "203.0.113.7", "port": 4444.0},
        {"domains": ["evil.test"], "port": None, "revoked": False},
        {"value": "invoice.zip", "type": "filename"},
        {"value": "203.0.113.8", "revoked": True},
        {"value": "203.0.113.9", "to_ids": False},
        {"value": "\u300cevil.test\u300d"},
    ]
    indicators, file = read_indicators({"data": records})
    assert indicators == ["203.0.113.7 4444", "evil.test"]
    assert list(file.ignored.values()) == [1] * 4
