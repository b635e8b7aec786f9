from tests.support import run_cli


def test_demo_ranks_its_four_attacks_first_and_writes_no_files(idskit_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = run_cli("demo", "--json").parse_json()
    assert {(incident["kind"], incident["verdict"]) for incident in report["incidents"][:4]} == {
        ("port scan", "scan"),
        ("repeated attempts", "password guessing"),
        ("flood", "flood"),
        ("beacon", "beacon"),
    }
    assert report["metrics"]["false_alarm_rate"] < 0.01
    assert "This data is synthetic" in run_cli("demo").get_unwrapped_stdout()
    assert list(tmp_path.iterdir()) == []


def test_demo_finds_its_attacks_without_a_model_first():
    report = run_cli("demo", "--json").parse_json()["analyzer_report"]
    assert report["model"] is None
    assert {incident["kind"] for incident in report["incidents"][:4]} == {
        "port scan",
        "password guessing",
        "flood",
        "beacon",
    }


def test_demo_output_is_short_and_ends_with_commands():
    text = run_cli("demo").assert_success().stdout
    indices = [
        text.index(phrase) for phrase in ("no model", "Affected", "Trained demo@1", "Verdicts")
    ]
    assert indices == sorted(indices)
    lines = text.splitlines()
    assert len(lines) <= 90
    assert [line.split()[:2] for line in lines[-3:]] == [
        ["idskit", command] for command in ("score", "train", "score")
    ]
