"""The documented commands run, links resolve, and the command reference is up to date."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from docs import reference
from tests.support import read_decompressed_bytes, run_cli, write_input_file

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
COMMANDS = dict(reference.walk_commands())
SLOW_PAGES = ("cluster.md", "networks.md")
REAL_FILES = {
    "KDDTrain+.txt": "nsl-kdd/KDDTrain+.txt.gz",
    "traffic.pcapng": "pcap/vlan.pcapng",
    "tuesday.pcap": "pcap/synscan.pcap",
}


def list_code_blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


def list_command_lines(name, language):
    lines = "".join(list_code_blocks(name, language)).splitlines()
    return [line for line in lines if line.startswith(("idskit ", "echo "))]


def write_example_files(script, directory, logs, request):
    (directory / "logs").mkdir()
    for name in ("logs/conn.log", "conn.log", "monday.conn.log.labeled"):
        shutil.copy(logs[0], directory / name)
    for argument in re.findall(r"\S+", script):
        if real_path := REAL_FILES.get(argument.removesuffix(".gz")):
            content = read_decompressed_bytes(
                request.getfixturevalue("real_data_directory") / real_path
            )
            is_large = len(content) > 1e6
            write_input_file(
                directory,
                b"".join(content.splitlines(True)[:1500]) if is_large else content,
                argument,
            )


# The plugin tutorials install a package, so they have separate tests.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(page_name, marks=[pytest.mark.slow] * (page_name in SLOW_PAGES))
        for page_name in sorted(PAGES)
        if list_command_lines(page_name, "sh")
        and page_name not in ("plugins.md", "writing-analyzers.md")
    ],
)
def test_shell_examples_succeed(name, synthetic_logs, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    write_example_files(
        "\n".join(lines := list_command_lines(name, "sh")), tmp_path, synthetic_logs, request
    )
    for line in lines:
        if line.startswith("echo"):
            subprocess.run(line, shell=True, check=True)
        else:
            run_cli(*shlex.split(line, comments=True)[1:]).assert_success()


def test_api_examples_succeed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_cli("demo", "--save", ".").assert_success()
    exec("".join(list_code_blocks("api.md", "python")), {})
    assert "Flood:" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", [name for name in sorted(PAGES) if list_command_lines(name, "console")]
)
def test_console_examples_parse(name):
    for line in list_command_lines(name, "console"):
        (command_path,) = (
            command_path for command_path in COMMANDS if f"{line} ".startswith(f"{command_path} ")
        )
        arguments = shlex.split(line.removeprefix(command_path).partition(" > ")[0], comments=True)
        assert COMMANDS[command_path].make_context(command_path, arguments).params


def test_reference_is_current_and_every_command_has_example():
    assert reference.REFERENCE_PAGE.read_text() == reference.render_reference(), (
        "run python -m docs.reference"
    )
    for command_path, command in COMMANDS.items():
        assert f"Example: {command_path}" in command.help
        assert all(parameter.help for parameter in command.params), command_path


def test_readme_incidents_match_demo_output():
    (readme_output,) = list_code_blocks("README.md", "text")
    report = run_cli("demo").get_unwrapped_stdout()
    lines = re.findall(r"(?m)^ +(?:\w+  )?([A-Z][a-z ]+: .+)", readme_output)
    assert len(lines) == 4
    assert all(line in report for line in lines)


@pytest.mark.parametrize("name", sorted(PAGES))
def test_relative_links_and_anchors_resolve(name):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        page = PAGES[name].parent / target if target else PAGES[name]
        assert page.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.+)", page.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
