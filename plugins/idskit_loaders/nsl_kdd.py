"""Loader for NSL-KDD, which has no packet counts, ports or addresses, so no common record."""

from idskit.sdk.loaders import Category, Label, Number, Seconds, TableLoader, fold

NUMERIC_COLUMN_NAMES = (
    # Basic features: payload bytes and packet flags of the connection.
    "src_bytes", "dst_bytes", "land", "wrong_fragment", "urgent",
    # Content features.
    "hot", "num_failed_logins", "logged_in", "num_compromised", "root_shell", "su_attempted",
    "num_root", "num_file_creations", "num_shells", "num_access_files", "num_outbound_cmds",
    "is_host_login", "is_guest_login",
    # Traffic features over the connections of the last two seconds.
    "count", "srv_count", "serror_rate", "srv_serror_rate", "rerror_rate", "srv_rerror_rate",
    "same_srv_rate", "diff_srv_rate", "srv_diff_host_rate",
    # Traffic features over the most recent connections to the same host.
    "dst_host_count", "dst_host_srv_count", "dst_host_same_srv_rate", "dst_host_diff_srv_rate",
    "dst_host_same_src_port_rate", "dst_host_srv_diff_host_rate", "dst_host_serror_rate",
    "dst_host_srv_serror_rate", "dst_host_rerror_rate", "dst_host_srv_rerror_rate",
)  # fmt: skip

ATTACKS_BY_CLASS = {
    "DoS": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
    "Probe": "ipsweep mscan nmap portsweep saint satan",
    "R2L": "ftp_write guess_passwd httptunnel imap multihop named phf sendmail snmpgetattack "
    "snmpguess spy warezclient warezmaster worm xlock xsnoop",
    "U2R": "buffer_overflow loadmodule perl ps rootkit sqlattack xterm",
}
CLASS_BY_ATTACK = {
    fold(attack): class_name
    for class_name, attacks in ATTACKS_BY_CLASS.items()
    for attack in attacks.split()
}

COLUMNS = (
    Seconds("duration"),
    Category("protocol_type"),
    Category("service"),
    Category("flag"),  # Zeek's conn_state
    *map(Number, NUMERIC_COLUMN_NAMES),
    Label("label", "class", "labels", "attack", "attack_type", "outcome", "xAttack"),
    Label("difficulty", "level", "difficulty_level"),  # correct predictions out of 21 models
)
COLUMN_NAMES = tuple(column.name for column in COLUMNS)


class NslKddLoader(TableLoader):
    """Read NSL-KDD files in text or ARFF format."""

    title = "an NSL-KDD file"
    columns = COLUMNS
    signature = ("protocol_type", "wrong_fragment", "srv_count", "dst_host_srv_count")
    orders = (COLUMN_NAMES, COLUMN_NAMES[:-1], COLUMN_NAMES[:-2])
    labels = ("label",)
    groups_kinds = True

    def classify(self, label: str) -> str:
        """Return the class of the attack type `label`, or `label` itself if it has none."""
        return CLASS_BY_ATTACK.get(fold(label), label)
