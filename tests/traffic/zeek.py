"""Zeek's log schemas, and its TSV and JSON formats."""

import json

_ID = "ts:time uid:string id.orig_h:addr id.orig_p:port id.resp_h:addr id.resp_p:port "
_FIELDS = {
    "conn": """proto:enum service:string duration:interval orig_bytes:count resp_bytes:count
        conn_state:string local_orig:bool local_resp:bool missed_bytes:count history:string
        orig_pkts:count orig_ip_bytes:count resp_pkts:count resp_ip_bytes:count
        tunnel_parents:set[string]""",
    "dns": """proto:enum trans_id:count rtt:interval query:string qclass:count qclass_name:string
        qtype:count qtype_name:string rcode:count rcode_name:string AA:bool TC:bool RD:bool RA:bool
        Z:count answers:vector[string] TTLs:vector[interval] rejected:bool""",
    "http": """trans_depth:count method:string host:string uri:string referrer:string version:string
        user_agent:string request_body_len:count response_body_len:count status_code:count
        status_msg:string username:string proxied:set[string]""",
    "ssl": "version:string cipher:string server_name:string resumed:bool established:bool",
    "ssh": "version:count auth_success:bool auth_attempts:count client:string server:string",
}
SCHEMAS = {
    log: dict(field.split(":") for field in (_ID + fields).split())
    for log, fields in _FIELDS.items()
}


def format_header(log):
    lines = [
        "#separator \\x09",
        "#set_separator\t,",
        "#empty_field\t(empty)",
        "#unset_field\t-",
        f"#path\t{log}",
        "\t".join(["#fields", *SCHEMAS[log]]),
        "\t".join(["#types", *SCHEMAS[log].values()]),
    ]
    return "\n".join(lines) + "\n"


def _format_value(value):
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "T" if value else "F"
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, list):
        return ",".join(map(_format_value, value))
    return str(value)


def write_tsv(path, log, records):
    with path.open("w") as file:
        file.write(format_header(log))
        for record in records:
            file.write("\t".join(_format_value(record.get(name)) for name in SCHEMAS[log]) + "\n")


def write_json(path, log, records):
    with path.open("w") as file:
        for record in records:
            values = {name: record[name] for name in SCHEMAS[log] if record.get(name) is not None}
            file.write(json.dumps(values) + "\n")
