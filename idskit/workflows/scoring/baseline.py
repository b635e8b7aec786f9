"""Comparing findings with `--baseline`, which must not contain the traffic that they are about."""

from collections.abc import Mapping

import polars as pl

from idskit.analysis.global_context import add_baseline_context
from idskit.analysis.ingest import EvidenceReader
from idskit.analysis.runner import run_analyzers
from idskit.analysis.store import open_evidence_store
from idskit.contracts.analyzer import Analyzer
from idskit.contracts.errors import InputError, format_name_list
from idskit.contracts.progress import ProgressCallback
from idskit.flows.inputs.read_stats import FileReadStats
from idskit.flows.inputs.time_range import TimeRange
from idskit.flows.sources.pipes import make_pipes_replayable
from idskit.workflows.executor import Executor
from idskit.workflows.scoring.request import ScoreRequest


def compare_with_baseline(
    findings: pl.DataFrame,
    request: ScoreRequest,
    analyzers: Mapping[str, Analyzer],
    evidence: EvidenceReader,
    executor: Executor,
    progress: ProgressCallback,
) -> tuple[pl.DataFrame, list[FileReadStats]]:
    """Return `findings` with what the baseline shows of them, and the baseline's files.

    If the baseline has a file of `evidence`, only its earlier traffic is used, and a note that says
    so is added to `evidence`. Every attack would otherwise be known, and rank low.
    """
    with make_pipes_replayable(request.baseline_paths) as paths, open_evidence_store() as store:
        reader = EvidenceReader(store, TimeRange())
        reader.read_inputs(paths, request.options, progress)
        if not any(store.row_counts.values()):
            raise InputError(
                f"The baseline is empty: {reader.read_stats[0].describe_empty_cause()}."
            )
        if shared_paths := [
            file.path for file in reader.read_stats if file.is_duplicate_of_any(evidence.read_stats)
        ]:
            overlap = f"The baseline includes the evidence ({format_name_list(shared_paths, 3)})"
            until = evidence.store.first_start_time
            if not until:
                raise InputError(f"{overlap}. Pass only earlier traffic to --baseline.")
            if not store.first_start_time or store.first_start_time >= until:
                raise InputError(
                    f"{overlap}, and no earlier traffic. Pass earlier files to --baseline, "
                    "or select the later part of the evidence with --since."
                )
            reader = EvidenceReader(store, TimeRange(until=until))
            reader.read_inputs(paths, request.options, progress)
            evidence.notes.append(
                f"{overlap}, so only its traffic before {until:%Y-%m-%d %H:%M:%S} UTC was used."
            )
        networks = evidence.store.summary.internal_networks
        store.finalize_tables([*networks.declared, *networks.inferred], None)
        result, _ = run_analyzers(store, analyzers, executor.map_tasks, progress)
        return add_baseline_context(findings, result.findings, store), reader.read_stats
