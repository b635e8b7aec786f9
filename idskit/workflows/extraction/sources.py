"""The input files that one extraction searches, and what the report says about them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from idskit.contracts.errors import InputError
from idskit.contracts.loader import ReadOptions
from idskit.contracts.progress import ProgressCallback
from idskit.contracts.text import escape_surrogates
from idskit.flows.inputs.discovery import InputCollection
from idskit.flows.inputs.input_file import InputFile
from idskit.workflows.extraction.request import ExtractedSource
from idskit.workflows.scoring.request import ScoreRequest


class SearchedSources:
    """Opens the inputs of `request`, and collects their counts, hashes and notes."""

    def __init__(self, request: ScoreRequest, progress: ProgressCallback) -> None:
        self._request, self._progress = request, progress
        self._hashes: dict[str, str] = {}
        self.counts: Counter[str] = Counter()  # extracted packets or flows, by file name
        self.notes: list[str] = []

    def open_inputs(self, options: ReadOptions) -> InputCollection:
        """Return the inputs, which `iterate_files` then reads."""
        options = replace(options, allow_truncation=True)
        self._inputs = InputCollection(
            self._request.paths, options, self._progress, accept_record_files=True
        )
        return self._inputs

    def iterate_files(self) -> Iterator[tuple[str, InputFile]]:
        """Yield each file with its name as in an alert file."""
        yield from ((escape_surrogates(file.name), file) for file in self._inputs)
        self.notes += self._inputs.truncation_notes + self._inputs.get_notes()

    def clear_statistics(self) -> None:
        """Forget the counts and notes of an earlier pass."""
        self.counts.clear()
        self.notes.clear()

    def track_batches(
        self, file: InputFile, batches: Iterator[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yield the non-empty `batches` of `file`, report progress, and then record the file."""
        for batch in batches:
            self._inputs.report_file_progress("Extracting", file)
            if len(batch):
                yield batch
        self.record_file(file)

    def record_file(self, file: InputFile) -> None:
        """Keep the hash and the notes of `file`."""
        name, stats = escape_surrogates(file.name), file.read_stats
        self._hashes[name] = stats.sha256 or file.source.compute_fingerprint()[0]
        self.notes += (f"{name}: {note}" for note in stats.notes)

    def list_sources(self) -> list[ExtractedSource]:
        """Return the recorded files."""
        return [
            ExtractedSource(name, sha256, self.counts[name])
            for name, sha256 in self._hashes.items()
        ]

    def check_not_empty(self, noun: str, condition: str) -> None:
        """Raise InputError, which says that no `noun` meets `condition`, if none was counted."""
        if not self.counts.total():
            period = " in the period of --since and --until" if self._request.time_range else ""
            cause = f"Nothing was written, because no {noun}{period} {condition}."
            raise InputError(" ".join([cause, *self.notes]))
