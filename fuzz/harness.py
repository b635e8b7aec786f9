"""Shared atheris setup for the fuzz targets."""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import atheris


def run_fuzzer(fuzz_target: Callable[[bytes, Path], None], seeds: Iterable[bytes]) -> None:
    """Call `fuzz_target` with each input and a temporary path. `sys.argv` goes to libFuzzer."""
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as directory:
        (corpus_directory := Path(directory, "corpus")).mkdir()
        for index, seed in enumerate(seeds):
            (corpus_directory / str(index)).write_bytes(seed)
        arguments = sys.argv[1:]
        is_replay = any(Path(argument).is_file() for argument in arguments)
        atheris.Setup(
            [sys.argv[0], *arguments, *([] if is_replay else [str(corpus_directory)])],
            lambda data: fuzz_target(data, Path(directory, "input")),
        )
        atheris.Fuzz()
