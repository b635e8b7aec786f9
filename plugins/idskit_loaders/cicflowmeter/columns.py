"""CICFlowMeter's columns with their CICIDS2017 names, grouped by how versions differ."""

from idskit.sdk.loaders import Code, Identity, Label, LocalTime, Number, Serial

DIRECTIONS = ("Fwd", "Bwd")
STATISTICS = ("Mean", "Std", "Max", "Min")
# The 2018 files and the Python port abbreviate these words in column names.
ABBREVIATIONS = {
    "Total": "Tot", "Packets": "Pkts", "Packet": "Pkt", "Length": "Len", "Bytes": "Byts",
    "Count": "Cnt", "Segment": "Seg", "Variance": "Var",
}  # fmt: skip


def _define_number_column(name: str, *aliases: str) -> Number:
    """Return a numeric column that also matches the abbreviations of `name` and `aliases`."""
    names = (name, *aliases)
    abbreviated_names = (
        " ".join(ABBREVIATIONS.get(word, word) for word in full_name.split(" "))
        for full_name in names
    )
    return Number(name, *aliases, *abbreviated_names)


DURATION_COLUMN = Number("Flow Duration")
# Microseconds, except in the Python port from August 2024.
INTERVAL_COLUMNS = (
    *(Number(f"Flow IAT {statistic}") for statistic in STATISTICS),
    *(
        _define_number_column(f"{direction} IAT {statistic}")
        for direction in DIRECTIONS
        for statistic in ("Total", *STATISTICS)
    ),
    *(Number(f"{phase} {statistic}") for phase in ("Active", "Idle") for statistic in STATISTICS),
)
PACKET_COLUMNS = (
    _define_number_column("Total Fwd Packets", "Total Fwd Packet"),
    _define_number_column("Total Backward Packets", "Total Bwd Packets"),
    *(
        Number(f"{direction} Packets/s", f"{direction} Pkts/s")
        for direction in ("Flow", *DIRECTIONS)
    ),
    Number("Down/Up Ratio"),
    Number(
        "Init_Win_bytes_forward", "Init Fwd Win Byts", "FWD Init Win Bytes", "Init Fwd Win Bytes"
    ),
    Number(
        "Init_Win_bytes_backward", "Init Bwd Win Byts", "Bwd Init Win Bytes", "Init Bwd Win Bytes"
    ),
    Number("act_data_pkt_fwd", "Fwd Act Data Pkts", "Fwd Act Data Packets"),
)
SIZE_COLUMNS = (
    *(
        Number(
            f"Total Length of {direction} Packets",
            f"Total Length of {direction} Packet",
            f"TotLen {direction} Pkts",
            f"{direction} Packets Length Total",
        )
        for direction in DIRECTIONS
    ),
    *(
        _define_number_column(f"{direction} Packet Length {statistic}")
        for direction in DIRECTIONS
        for statistic in STATISTICS
    ),
    Number("Flow Bytes/s", "Flow Byts/s"),  # infinite or NaN where the duration is 0
    *(
        _define_number_column(f"{extremum} Packet Length", f"Packet Length {extremum}")
        for extremum in ("Min", "Max")
    ),
    *(
        _define_number_column(f"Packet Length {statistic}")
        for statistic in ("Mean", "Std", "Variance")
    ),
    _define_number_column("Average Packet Size", "Packet Size Avg", "Avg Packet Size"),
    *(
        _define_number_column(f"Avg {direction} Segment Size", f"{direction} Segment Size Avg")
        for direction in DIRECTIONS
    ),
)
HEADER_LENGTH_COLUMNS = (
    # CICIDS2017 has "Fwd Header Length" twice.
    *(_define_number_column(f"{direction} Header Length") for direction in DIRECTIONS),
    Number("min_seg_size_forward", "Fwd Seg Size Min"),
)
FLAG_COLUMNS = (
    *(
        _define_number_column(f"{flag} Flag Count")
        for flag in ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE")
    ),
    _define_number_column("CWE Flag Count", "CWR Flag Count"),
    *(
        Number(f"{direction} {flag} Flags")
        for flag in ("PSH", "URG", "RST")
        for direction in DIRECTIONS
    ),
)
BULK_COLUMNS = tuple(
    column
    for direction in DIRECTIONS
    for column in (
        Number(
            f"{direction} Avg Bytes/Bulk", f"{direction} Byts/b Avg", f"{direction} Bytes/Bulk Avg"
        ),
        Number(
            f"{direction} Avg Packets/Bulk",
            f"{direction} Pkts/b Avg",
            f"{direction} Packet/Bulk Avg",
        ),
        Number(
            f"{direction} Avg Bulk Rate", f"{direction} Blk Rate Avg", f"{direction} Bulk Rate Avg"
        ),
        _define_number_column(f"Subflow {direction} Packets"),
        _define_number_column(f"Subflow {direction} Bytes"),
    )
)

COLUMNS = (
    Identity("id"),  # the corrected CICIDS2017's row number
    Identity("Flow ID"),
    Identity("Source IP", "Src IP"),
    Serial("Source Port", "Src Port"),
    Identity("Destination IP", "Dst IP"),
    Number("Destination Port", "Dst Port"),
    Code("Protocol"),  # 0 for anything but TCP and UDP, before the corrected version
    LocalTime("Timestamp"),  # local time, day first; 12-hour clock, in some files without AM or PM
    DURATION_COLUMN,
    *PACKET_COLUMNS,
    *SIZE_COLUMNS,
    *INTERVAL_COLUMNS,
    *HEADER_LENGTH_COLUMNS,
    *FLAG_COLUMNS,
    *BULK_COLUMNS,
    # The corrected CICIDS2017 adds these.
    Number("ICMP Code"),
    Number("ICMP Type"),
    Number("Total TCP Flow Time"),
    # Later commits of its fork add these.
    Number("Bwd Act Data Pkts"),
    Number("Bwd Seg Size Min"),
    *(Number(f"{direction} TCP Retrans. Count") for direction in (*DIRECTIONS, "Total")),
    Number("Total Connection Flow Time"),
    Identity("Fwd Header Length.1"),  # pandas' name for the duplicate column
    Label("Attempted Category"),
    Label("Label"),
)
