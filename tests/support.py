"""Test helpers: run the command line, and read and write input files."""

import gzip
import io
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass

import polars as pl
import pytest

from idskit.cli.app import run_app
from idskit.contracts.loader import ReadOptions
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.records.labels import LabelNormalizer

IDSKIT_COMMAND = [sys.executable, "-m", "idskit"]


@dataclass
class CommandResult:
    """The exit status and output of one command."""

    exit_status: int
    stdout: str
    stderr: str

    def assert_success(self):
        """Assert exit status 0, and return this result."""
        assert self.exit_status == 0, self.stderr
        return self

    def parse_json(self):
        """Assert success, and return standard output parsed as JSON."""
        return json.loads(self.assert_success().stdout)

    def get_unwrapped_stdout(self):
        """Assert success, and return standard output with each whitespace run as one space."""
        return " ".join(self.assert_success().stdout.split())

    def assert_failure(self, *phrases, exit_status=1):
        """Assert `exit_status`, empty stdout, and every phrase but no traceback in stderr."""
        assert (self.exit_status, self.stdout) == (exit_status, ""), self.stderr
        assert "Traceback" not in self.stderr
        for phrase in phrases:
            assert phrase in self.stderr


def run_cli(*arguments):
    """Run `idskit` with `arguments` in this process, and return its CommandResult."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            run_app([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            return CommandResult(system_exit.code, stdout.getvalue(), stderr.getvalue())


def run_subprocess(*arguments, stdin=b"", command=IDSKIT_COMMAND, **options):
    """Run `command` with `arguments` in a new process, and return its CommandResult."""
    argv = [*command, *map(str, arguments)]
    process = subprocess.run(argv, input=stdin, capture_output=True, **options)
    return CommandResult(process.returncode, process.stdout.decode(), process.stderr.decode())


def interrupt_cli(*arguments, stdin, signal_number=signal.SIGINT):
    """Send `signal_number` to a command that is blocked on stdin, and return its exit status."""

    def restore_sigint():  # a background job inherits SIG_IGN
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*IDSKIT_COMMAND, *arguments], preexec_fn=restore_sigint, **pipes
    ) as process:
        process.stdin.write(stdin)  # blocks until the command reads it
        time.sleep(0.5)
        process.send_signal(signal_number)
        try:
            process.wait(timeout=60)
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    return process.returncode


class DaskClusterProcesses(ExitStack):
    """A scheduler and two workers, in their own directory so that relative paths fail on them."""

    def __init__(self, working_directory):
        super().__init__()
        self.working_directory = working_directory

    def __enter__(self):
        scheduler_file = self.working_directory / "scheduler.json"
        shared_options = (
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        )
        shared_options += ("--scheduler-file", scheduler_file)
        self.scheduler_process = self._start_process("scheduler", "--port", "0", *shared_options)
        self.workers = [
            self._start_process("worker", "--no-nanny", "--nthreads", "1", *shared_options)
            for _ in range(2)
        ]
        from distributed import Client

        self.client = Client(scheduler_file=str(scheduler_file), set_as_default=False, timeout=60)
        self.callback(self.client.close, timeout=1)
        self.client.wait_for_workers(2, timeout=60)
        self.address = self.client.scheduler.address
        return self

    def _start_process(self, *arguments):
        argv = [sys.executable, "-m", "dask", *arguments]
        process = subprocess.Popen(argv, cwd=self.working_directory, stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def require_program(program):
    """Return the path of `program`, or skip the test if it is not installed."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def score_all_rows(path, model, output_directory, *options):
    """Return the rows of `score --all`, without the `file` column."""
    output_path = output_directory / "scores.parquet"
    run_cli(
        "score", path, "--model", model, "--all", "--out", output_path, *options
    ).assert_success()
    return pl.read_parquet(output_path).drop("file")


def read_flows(path, view="native", **options):
    """Return a file's non-label columns as one frame, and its read statistics."""
    for file in InputCollection([path], ReadOptions(**options)):
        column_names = [column.name for column in file.get_columns(view) if column.role != "label"]
        frames = [batch.frame for batch in file.read_batches(view, column_names, LabelNormalizer())]
    return (pl.concat(frames) if frames else pl.DataFrame()), file.read_stats


def read_decompressed_bytes(path):
    """Return the content of `path`, decompressed if it ends in .gz."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def write_input_file(directory, content, name="flows"):
    """Write `content`, text or bytes, to `directory / name`, and return that path."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_netflow_rows(row_count):
    """Return a NetFlow table as lists of cells: the header, then `row_count` rows."""
    header = "IPV4_SRC_ADDR L4_DST_PORT PROTOCOL L7_PROTO IN_BYTES IN_PKTS OUT_PKTS Label Attack"
    rows = [
        f"10.0.0.{index % 250} {80 + index % 3} 6 7.5 {1000 + 37 * index} "
        f"{1 + index % 9} {index % 4} " + ("1 DoS" if index % 4 == 0 else "0 Benign")
        for index in range(row_count)
    ]
    return [line.split() for line in (header, *rows)]


def format_delimited(rows, separator=",", line_terminator="\n"):
    """Return `rows` as delimited text, without quoting."""
    return "".join(separator.join(row) + line_terminator for row in rows)
