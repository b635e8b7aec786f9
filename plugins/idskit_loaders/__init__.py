"""Registration of the built-in loaders."""

from pathlib import Path

from idskit.sdk import Component, Sample, hookimpl

IDSKIT_API = 1

LOADERS = (
    ("argus", "argus:ArgusLoader", "Argus biflow records, and CTU-13"),
    ("aws-firewall", "suricata_netflow:AwsFirewallLoader", "AWS Network Firewall flow logs"),
    ("aws-vpc", "aws_vpc:VpcLoader", "AWS VPC flow logs"),
    ("azure", "azure:AzureLoader", "Azure NSG and virtual network flow logs"),
    ("cicflowmeter", "cicflowmeter:CicLoader", "CICFlowMeter, CICIDS2017 and CSE-CIC-IDS2018"),
    ("goflow2", "goflow2:GoflowLoader", "goflow2's JSON, from NetFlow, IPFIX or sFlow"),
    ("google-vpc", "google_vpc:GoogleVpcLoader", "Google Cloud VPC flow logs"),
    ("common", "common_record:CommonRecordLoader", "The output of idskit convert --to common"),
    ("netflow", "netflow:NetFlowLoader", "nProbe and the NetFlow data sets, v1 to v3"),
    ("nfdump", "nfdump:NfdumpLoader", "nfdump's CSV and JSON"),
    ("nfstream", "nfstream:NfstreamLoader", "NFStream"),
    ("nsl-kdd", "nsl_kdd:NslKddLoader", "NSL-KDD, as text or ARFF"),
    ("pcap", "pcap:PcapLoader", "pcap and pcapng captures, metered into flows"),
    (
        "suricata",
        "suricata:SuricataLoader",
        "The flow, netflow, DNS, HTTP, TLS and SSH events of Suricata's EVE log",
    ),
    ("table", "table:GenericTableLoader", "Any other table, with --label"),
    ("unsw-nb15", "unsw_nb15:UnswLoader", "UNSW-NB15, raw or partitioned"),
    ("zeek", "zeek:ZeekLoader", "Zeek conn.log, with or without labels, IoT-23 and Zui exports"),
    ("zeek-dns", "zeek_records:ZeekDnsLoader", "Zeek dns.log, for analyzers"),
    ("zeek-http", "zeek_records:ZeekHttpLoader", "Zeek http.log, for analyzers"),
    ("zeek-ssh", "zeek_records:ZeekSshLoader", "Zeek ssh.log, for analyzers"),
    ("zeek-ssl", "zeek_records:ZeekSslLoader", "Zeek ssl.log, for analyzers"),
)
SAMPLE_DIRECTORY = Path(__file__).parent / "samples"


@hookimpl
def register_loaders() -> list[Component]:
    """Return one component per built-in loader, without importing the loader modules."""
    return [
        Component(name, f"{__name__}.{target}", summary, _build_sample(name))
        for name, target, summary in LOADERS
    ]


def _build_sample(name: str) -> Sample:
    """Return the sample of six synthetic records. In text formats, the fourth row is truncated."""
    label = "verdict" if name == "table" else None
    return Sample(SAMPLE_DIRECTORY / name, records=6, skipped=int(name != "pcap"), label=label)
