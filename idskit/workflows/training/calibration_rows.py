"""Selecting the rows that `calibrate` may treat as benign."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from idskit.analysis.flagged import FLAGGED_KEY_FIELDS, FlaggedChannels
from idskit.contracts.errors import InputError
from idskit.contracts.loader import BENIGN, Batch, ReadOptions
from idskit.contracts.progress import ProgressCallback
from idskit.detector.manifest import Schema
from idskit.flows.inputs.discovery import Input
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.records.labels import LabelNormalizer
from idskit.workflows.executor import open_executor
from idskit.workflows.scoring.analyze import open_analysis_run
from idskit.workflows.scoring.request import ScoreRequest


class UnlabeledRowsError(Exception):
    """A `BenignRowSelector` found unlabeled rows, and the analyzers have not run yet."""


@dataclass
class BenignRowSelector:
    """A `BatchReader` and row filter. It keeps benign rows, and unlabeled rows in no incident."""

    schema: Schema
    is_analyzed: bool = False
    flagged_channels: FlaggedChannels | None = None  # None if the analyzers did not or cannot run
    attack_count: int = 0  # rows labeled as attacks
    flagged_count: int = 0
    unchecked_count: int = 0  # unlabeled rows that no analyzer saw

    def read_batches(self, file: InputFile, label_normalizer: LabelNormalizer) -> Iterator[Batch]:
        """Yield the batches of `file`, with features, labels and endpoints."""
        schema = self.schema
        return file.read_batches(
            schema.view, list(schema.kinds), label_normalizer, FLAGGED_KEY_FIELDS
        )

    def filter_rows(self, batches: Iterable[Batch], file: InputFile) -> Iterator[Batch]:
        """Yield the benign rows of `batches`, and count the others."""
        for batch in batches:
            frame = batch.frame
            labels = frame.get_column(CLASS_COLUMN, default=None)
            if labels is None:
                labels = pl.repeat(None, len(frame), dtype=pl.String, eager=True)
            is_attack = (labels != BENIGN).fill_null(False)
            self.attack_count += int(is_attack.sum())
            needs_check = labels.has_nulls() and {"src", "dst"} <= file.table.common.keys()
            if needs_check and not self.is_analyzed:
                raise UnlabeledRowsError
            if needs_check and self.flagged_channels:
                endpoints = frame.select(
                    (pl.col(f"#{name}") if f"#{name}" in frame else pl.lit(None)).alias(name)
                    for name in FLAGGED_KEY_FIELDS
                )
                is_flagged = labels.is_null() & self.flagged_channels.match_flows(endpoints)
                self.flagged_count += int(is_flagged.sum())
                is_attack |= is_flagged
            else:
                self.unchecked_count += labels.null_count()
            yield replace(batch, frame=frame.filter(~is_attack))

    def get_notes(self) -> list[str]:
        """Return a note on each kind of row that was excluded or could not be checked."""
        counts_by_text = {
            "rows labeled as attacks were excluded.": self.attack_count,
            "rows that the analyzers flag were excluded. idskit score lists their incidents.": (
                self.flagged_count
            ),
            "unlabeled rows were assumed to be benign: the analyzers could not check them.": (
                self.unchecked_count
            ),
        }
        return [f"{count:,} {text}" for text, count in counts_by_text.items() if count]


def find_flagged_channels(
    paths: Sequence[Input], options: ReadOptions, progress: ProgressCallback
) -> FlaggedChannels | None:
    """Run the analyzers on `paths`. Return None if they cannot run, as without addresses."""
    request = ScoreRequest(paths, options=options)
    try:
        with (
            open_executor(None) as executor,
            open_analysis_run(request, None, executor, progress, has_model=False) as run,
        ):
            return FlaggedChannels(run.analysis)
    except InputError:  # if a file is unreadable, the model's pass reports that
        return None
