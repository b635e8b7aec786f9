"""Time every command, API call, loader, recipe and output format, on a small and a large input.

The inputs are real files and repetitions of them, not the NetFlow file that scoring was tuned on.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

import idskit
from benchmarks import loaders
from benchmarks.captures import ensure_capture
from benchmarks.harness import (
    DATA_DIRECTORY,
    IDSKIT_COMMAND,
    PERFORMANCE_PAGE,
    ZEEK_LOG_PATH,
    format_markdown_table,
    measure_command,
    update_docs_section,
)
from idskit.contracts.catalog import get_catalog
from idskit.training.recipe import load_recipe

TableRow = tuple[object, ...]


def time_command(*arguments: object) -> str:
    """Run an idskit command once, and return its wall time in seconds as a table cell."""
    return f"{measure_command([*IDSKIT_COMMAND, *arguments], repeat_count=1).seconds:.2f}"


def time_call(function: Callable[[], object]) -> str:
    """Call `function` once, and return its wall time in seconds as a table cell."""
    start_time = time.perf_counter()
    function()
    return f"{time.perf_counter() - start_time:.3f}"


def ensure_large_file(name: str) -> Path:
    """Return the path of the repeated file for `LOADER_CASES[name]`."""
    return loaders.ensure_repeated_file(*loaders.LOADER_CASES[name][:2])


def benchmark_commands(home: Path) -> Iterator[TableRow]:
    """Yield the times of each command. `home` is the registry directory."""
    files, model = (ZEEK_LOG_PATH, ensure_large_file("zeek, TSV")), ("--model", "m@1")
    arguments_by_title: dict[str, Sequence[object]] = {
        "train": ("train", "--name", "m"),
        "tune --trials 3": ("tune", "--name", "tuned", "--trials", 3),
        "inspect": ("inspect",),
        "score, no model": ("score",),
        "score": ("score", *model),
        "score --json": ("score", *model, "--json"),
        "score --html": ("score", *model, "--html", home / "report.html"),
        "score --allow": ("score", *model, "--allow", home / "allow"),
        "score --cluster local": ("score", *model, "--cluster", "local"),
        **{
            f"score{all_option} --out {suffix}": (
                "score",
                *model,
                *all_option.split(),
                "--out",
                home / f"a{suffix}",
            )
            for all_option in ("", " --all")
            for suffix in (".csv", ".jsonl", ".parquet")
        },
        "explain --row 9000": ("explain", *model, "--row", 9000),
        "calibrate": ("calibrate", *model),
        "compare, two models": ("compare", "m@1", "m@2", "--on"),
    }
    (home / "allow").write_text(
        "".join(f"{octet}.{octet}.0.0/16\n" for octet in range(200)) + "udp/123\n"
    )
    for name, arguments in arguments_by_title.items():
        yield f"`{name}`", *(time_command(*arguments, file) for file in files)
    bundle = home / "m.idskit"
    for command in (
        ["--help"],
        ["demo"],
        ["plugins", "list"],
        ["models", "list"],
        ["models", "verify"],
    ):
        yield f"`{' '.join(command)}`", time_command(*command), ""
    for subcommand, *subcommand_arguments in (
        ("show", "m"),
        ("export", "m", bundle),
        ("delete", "m@3", "--yes"),
        ("import", bundle),
    ):
        yield (
            f"`models {subcommand}`",
            time_command("models", subcommand, *subcommand_arguments),
            "",
        )


def benchmark_api(home: Path) -> Iterator[TableRow]:
    """Yield the times of each API call on a small and a large DataFrame."""
    large_frame = pd.read_csv(ensure_large_file("nsl-kdd"), header=None)
    frames = large_frame[:1000], large_frame
    idskit.train(frames[0], "warm")
    for name, function in (
        ("train", partial(idskit.train, name="api")),
        ("inspect", idskit.inspect),
    ):
        yield f"`idskit.{name}`", *(time_call(partial(function, frame)) for frame in frames)
    yield "`idskit.load`", time_call(partial(idskit.load, "api")), ""
    detector = idskit.load("api")
    detector.score(frames[0]).alerts.head()
    for name, function in {
        "idskit.compare": lambda frame: idskit.compare(["api@1", "api@2"], on=frame).models,
        "Detector.score": lambda frame: detector.score(frame).alerts,
        "Detector.predict": detector.predict,
    }.items():
        yield f"`{name}`", *(time_call(partial(function, frame)) for frame in frames)


def benchmark_formats(home: Path) -> Iterator[TableRow]:
    """Yield the scoring times of each input format."""
    capture, _ = ensure_capture("mixed")
    files = {
        name: (DATA_DIRECTORY / case[0], ensure_large_file(name))
        for name, case in loaders.LOADER_CASES.items()
    }
    del files["aws-vpc"]  # its sample has too few flows to train on
    files["pcap"] = DATA_DIRECTORY / "one-capture" / "test7" / "test7.pcap", capture
    for name, (small_path, large_path) in files.items():
        labels = idskit.inspect(small_path).report.files[0].labels
        task = None if min(labels["benign"], labels.total() - labels["benign"]) > 100 else "anomaly"
        model = idskit.train(
            small_path, "format", task=task, benign=[*labels] if task else ()
        ).model
        score_arguments = ("score", "--model", model, "--out", home / "a.csv")
        yield (
            name,
            time_command(*score_arguments, small_path),
            time_command(*score_arguments, large_path),
            f"{large_path.stat().st_size / 1e6:.0f}",
        )


def benchmark_recipes(home: Path) -> Iterator[TableRow]:
    """Yield the training and scoring times of each recipe, with one epoch per stage."""
    for entry in get_catalog().list_entries("recipe"):
        recipe = load_recipe(entry.name, [], False)
        section, head = ("model", recipe.model) if recipe.model else ("novelty", recipe.novelty)
        one_epoch_options = [
            f"--set={section}.{key}=1" for key in vars(head.architecture) if key.endswith("epochs")
        ]
        training_seconds = time_command(
            "train", ZEEK_LOG_PATH, "--name", "recipe", "--recipe", entry.name, *one_epoch_options
        )
        score_arguments = ("score", "--model", "recipe")
        yield (
            f"`{entry.name}`",
            training_seconds,
            time_command(*score_arguments, ZEEK_LOG_PATH),
            time_command(*score_arguments, ensure_large_file("zeek, TSV")),
        )


# The row generator and header of each table, keyed by its marker in docs/performance.md.
BENCHMARKS = {
    "commands": (benchmark_commands, ("Command", "Small", "Large")),
    "api": (benchmark_api, ("Call", "Small", "Large")),
    "formats": (
        benchmark_formats,
        ("Format", "Score, small file", "Score, large file", "Large file, MB"),
    ),
    "recipes": (
        benchmark_recipes,
        ("Recipe", "Train, small file", "Score, small file", "Score, large file"),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    selected_names = parser.parse_args().tables
    for name, (generate_rows, header) in BENCHMARKS.items():
        if not selected_names or name in selected_names:
            with tempfile.TemporaryDirectory() as home:
                os.environ["IDSKIT_HOME"] = home
                update_docs_section(
                    PERFORMANCE_PAGE,
                    name,
                    format_markdown_table(header, list(generate_rows(Path(home)))),
                )


if __name__ == "__main__":
    main()
