"""A flow that is logged twice counts once, and distinct flows never merge."""

import io
import random
import sys
from datetime import UTC, datetime
from operator import itemgetter

import polars as pl
import pytest

import idskit
from idskit.flows.duplicates import index
from tests.flows.inputs.test_archives import build_tar
from tests.support import read_decompressed_bytes, run_cli, write_input_file

START = 1_767_340_800
ZEEK_FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state orig_pkts"
CAUSE = "logged more than once"


def make_flows(count, seed=0, interval=10):
    """Return (start, source port, duration, packets) of `count` unrelated flows."""
    generator = random.Random(seed)
    return [
        (START + (row + generator.random()) * interval, 1024 + row, generator.random(), 5)
        for row in range(count)
    ]


def shift_flows(flows, seconds):
    return [(start + seconds, *rest) for start, *rest in flows]


def format_zeek(flows, sensor="C", digits=6):
    lines = [f"#fields {ZEEK_FIELDS}"] + [
        f"{start:.{digits}f} {sensor}{row} 10.0.0.1 {port} 192.0.2.1 80 tcp {duration:f} SF {count}"
        for row, (start, port, duration, count) in enumerate(flows)
    ]
    return "\n".join(lines).replace(" ", "\t") + "\n"


def format_argus(flows, time_format="%Y/%m/%d %H:%M:%S"):
    """Return a table without flow ids, by default with whole seconds."""
    return "StartTime,Dur,Proto,SrcAddr,Sport,DstAddr,Dport,TotPkts,SrcPkts,TotBytes\n" + "".join(
        f"{datetime.fromtimestamp(start, UTC):{time_format}},{duration:f},tcp,10.0.0.1,{port},"
        f"192.0.2.1,80,{packets},{packets},300\n"
        for start, port, duration, packets in flows
    )


def count_rows(directory, *contents):
    """Return the rows of each file, after checking that the order of arguments changes nothing."""
    paths = [write_input_file(directory, text, str(name)) for name, text in enumerate(contents)]
    results = [
        {file["path"]: (file["rows"], file["skipped_by_cause"]) for file in report["files"]}
        for order in (paths, paths[::-1])
        for report in [run_cli("inspect", *order, "--json").parse_json()]
    ]
    assert results[0] == results[1]
    return [row_count for row_count, _ in results[0].values()]


FLOWS = make_flows(100)
OTHER_FLOWS = [(start, port + 5000, *rest) for start, port, *rest in make_flows(100, seed=1)]
FLOOD = [(START + row / 100 + 1e-6, 40_000, 0, 1) for row in range(400)]
RETRIES = [(start + delay, port, 0, 1) for start, port, *_ in FLOWS for delay in (0, 0.5, 1)]
SHUFFLED_RETRIES = random.Random(0).sample(RETRIES, len(RETRIES))
MICROSECONDS = "%Y/%m/%d %H:%M:%S.%f"

DUPLICATES = {
    "a second sensor's clock is ahead": (
        [format_zeek(FLOWS), format_zeek(shift_flows(FLOWS, 0.73), "D")],
        [100, 0],
    ),
    "two sensors share one link": (
        [
            format_zeek(FLOWS),
            format_zeek(sorted(OTHER_FLOWS + shift_flows(FLOWS[::5], 0.004)), "D"),
        ],
        [100, 100],
    ),
    "three sensors see retries": (
        [format_zeek(shift_flows(RETRIES, ms / 1000), f"S{ms}") for ms in (0, 3, 7)],
        [300, 0, 0],
    ),
    "the sensor that saw more is kept": (
        [format_zeek((*flow[:3], 2) for flow in FLOWS), format_zeek(FLOWS, "D")],
        [0, 100],
    ),
    "times are rounded": ([format_zeek(FLOWS), format_zeek(FLOWS[:2], digits=3)], [100, 0]),
    "another exporter has whole seconds": ([format_zeek(FLOWS), format_argus(FLOWS)], [100, 0]),
    "copies without ids overlap": ([format_argus(FLOWS[:60]), format_argus(FLOWS[40:])], [60, 40]),
    "a flood is copied": ([format_argus(FLOOD), format_argus(FLOOD)], [400, 0]),
    "a file is concatenated with itself": ([format_argus(FLOWS * 2, MICROSECONDS)], [100]),
}  # fmt: skip
DISTINCT_FLOWS = {
    "a flood reuses a port": [format_zeek(FLOOD)],
    "a flood has ids and whole seconds": [format_zeek(FLOOD, digits=0)],
    "a flood has whole seconds": [format_argus(FLOOD)],
    "a flood is rotated": [format_zeek(FLOOD[:200]), format_zeek(FLOOD[200:], "D")],
    "a flood is rotated between seconds": [format_argus(FLOOD[:200]), format_argus(FLOOD[200:])],
    "a flood is rotated within a second": [format_argus(FLOOD[:250]), format_argus(FLOOD[250:])],
    "retries are rotated": [format_zeek(RETRIES[:151]), format_zeek(RETRIES[151:], "D")],
    "a data set is split at random": [
        format_zeek(SHUFFLED_RETRIES[:150]),
        format_zeek(SHUFFLED_RETRIES[150:], "D"),
    ],
    "a data set with whole seconds is split at random": [
        format_argus(SHUFFLED_RETRIES[:150]),
        format_argus(SHUFFLED_RETRIES[150:]),
    ],
    "the next day reuses ports": [format_zeek(FLOWS), format_zeek(shift_flows(FLOWS, 86_400))],
}  # fmt: skip


@pytest.mark.parametrize("name", DUPLICATES)
def test_duplicates_are_skipped(tmp_path, name):
    contents, expected = DUPLICATES[name]
    assert count_rows(tmp_path, *contents) == expected


@pytest.mark.parametrize("name", DISTINCT_FLOWS)
def test_distinct_flows_are_kept(tmp_path, name):
    contents = DISTINCT_FLOWS[name]
    assert count_rows(tmp_path, *contents) == [text.count("\n") - 1 for text in contents]


def test_index_on_disk_gives_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_BUFFERED_ENTRY_COUNT", 150)
    one_port = [(start, 40_000, *rest) for start, _, *rest in make_flows(400)]
    flows = [*FLOWS, *one_port]
    contents = format_zeek(flows[:450]), format_zeek(flows[50:], "D"), format_zeek(OTHER_FLOWS, "E")
    assert count_rows(tmp_path, *contents) == [450, 50, 100]


def test_pipe_is_read_twice_and_hashed_once(tmp_path, monkeypatch):
    content = build_tar({name: format_zeek(FLOWS).encode() for name in "ab"}, "w:gz")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    files = run_cli("inspect", "-", "--json").parse_json()["files"]
    assert [(file["rows"], file["archives"][0]["bytes"]) for file in files] == [
        (100, len(content)),
        (0, len(content)),
    ]


def test_log_that_is_rotated_between_the_passes_is_an_error(tmp_path):
    write_input_file(tmp_path, format_zeek(FLOWS), "a")
    path = write_input_file(tmp_path, format_zeek(FLOWS), "b")

    def rotate_log(stage, done=0, total=None, note=""):
        if total and done >= total:
            path.write_text(format_zeek(OTHER_FLOWS))

    with pytest.raises(idskit.InputError, match="changed while it was read"):
        idskit.score(tmp_path, progress=rotate_log)


def test_ambiguous_dates_do_not_stop_a_command_that_needs_no_times(tmp_path):
    path = write_input_file(tmp_path, format_argus(make_flows(300), "%m/%d/%Y %H:%M:%S"))
    result = run_cli("train", path, "--name", "m", "--task", "anomaly")
    assert "Duplicate flows were not detected" in result.get_unwrapped_stdout()


def test_every_command_gives_the_result_of_the_original_log(
    tmp_path, synthetic_logs, office_bundle
):
    lines = synthetic_logs[1].read_text().splitlines(keepends=True)
    lines = lines[:3] + lines[3::4]
    original = write_input_file(tmp_path, "".join(lines))
    (copies := tmp_path / "copies").mkdir()
    write_input_file(copies, "".join(lines[:2000]), "a")
    write_input_file(copies, "".join(lines[:3] + lines[1000:]), "b")

    def run_commands(path):
        score = ("score", path, "--model", office_bundle, "--out", tmp_path / "alerts.csv")
        train = ("train", path, "--test", path, "--name", "m", "--set", "model.rounds=5")
        commands = {
            (*score, "--analyzers", "all"): ("alerts", "metrics", "timeline", "scores"),
            train: ("metrics",),
            ("calibrate", path, "--model", office_bundle, "--name", "c"): ("rows", "threshold"),
        }
        results = [
            itemgetter(*keys)(run_cli(*arguments, "--json").parse_json())
            for arguments, keys in commands.items()
        ]
        comparison = run_cli("compare", office_bundle, "--on", path, "--json").parse_json()
        alerts = pl.read_csv(tmp_path / "alerts.csv").drop("file", "row").sort("id")
        return results, comparison["models"][0]["metrics"], alerts.rows()

    assert run_commands(copies) == run_commands(original)


@pytest.mark.parametrize(
    "name",
    [
        "unsw-nb15/UNSW-NB15_1_first3000_headerless.csv.gz",
        "cicids2017/friday_ddos_first299_85col.csv",
        "one-capture/test7/test7.nfpcapd.csv",
    ],
)
def test_real_files_with_coarse_times_keep_their_rows(tmp_path, real_data_directory, name):
    content = read_decompressed_bytes(real_data_directory / name)
    (file,) = run_cli("inspect", real_data_directory / name, "--json").parse_json()["files"]
    assert CAUSE not in file["skipped_by_cause"]
    assert count_rows(tmp_path, content, content) == [file["rows"], 0]


def test_only_addresses_that_are_cut_off_are_skipped(tmp_path):
    pairs = ["2001:db8:,::1", "10.0.0,host", "0.25,0.5", "00:11:22:33:44:55,host", "7,2001:db8::"]
    path = write_input_file(
        tmp_path,
        "SrcAddr,DstAddr,TotPkts,TotBytes\n" + "".join(f"{pair},1,60\n" for pair in pairs),
    )
    (file,) = run_cli("inspect", path, "--json").parse_json()["files"]
    assert file["skipped_by_cause"]["an incomplete IP address"]["rows"] == [1, 2]
