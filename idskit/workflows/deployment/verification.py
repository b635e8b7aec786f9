"""Comparing an exported graph with its detector, on rows that are generated from the manifest."""

import numpy as np
import polars as pl

from idskit.contracts.errors import ModelError
from idskit.detector.detector import NO_VERDICT, Detector
from idskit.detector.graph import create_session
from idskit.detector.manifest import Manifest, Vocabulary
from idskit.flows.parsing.converter import normalize_category
from idskit.flows.records.labels import RESERVED_CLASS_NAME
from idskit.workflows.deployment import inputs
from idskit.workflows.deployment.encoder import list_null_limits

ROW_COUNT = 2048
MAX_SCORE_DIFFERENCE = 1e-4
UNSEEN_NUMBER, UNSEEN_CELL = 12345.678, "an unseen value"
SPECIAL_NUMBERS = (np.nan, np.inf, -np.inf, 1e47, -1e47, -1.0, UNSEEN_NUMBER)
SPECIAL_CELLS = ("", "-", "NA", UNSEEN_CELL, "0.0", "0x01", "TRUE")


def verify_graph(serialized: bytes, detector: Detector) -> float:
    """Return the largest score difference. Raise ModelError if the graph and `detector` differ."""
    manifest, schema = detector.manifest, detector.manifest.inputs
    cells = _generate_rows(manifest)
    frame = cells.with_columns(
        pl.Series(column.name, map(normalize_category, column), pl.String)
        for column in cells
        if column.dtype == pl.String
    )
    expected = detector.predict_verdicts(detector.encode_features(frame))
    is_skipped = expected.verdict == NO_VERDICT
    for names, limit in list_null_limits(manifest):
        is_skipped |= sum(frame[name].is_null().to_numpy().astype(int) for name in names) > limit
    expected_verdicts = np.array(manifest.verdicts, object)[expected.verdict]
    expected_verdicts[is_skipped] = RESERVED_CLASS_NAME

    scores, verdicts = _run_graph(serialized, cells.select(inputs.build_input_expressions(schema)))
    difference = float(np.abs(scores - expected.score)[~is_skipped].max(initial=0))
    if not difference <= MAX_SCORE_DIFFERENCE:  # NaN if only the graph skips a row
        raise ModelError(
            f"its scores differ by up to {difference:.2g}, and the limit is {MAX_SCORE_DIFFERENCE}"
        )
    # Rounding may decide a verdict at the threshold, or between two equally probable classes.
    attack_probabilities = expected.probabilities[:, 1:]
    margins = [expected.score - manifest.threshold]
    margins += [attack_probabilities.sum(axis=1) - manifest.threshold]
    margins += list(np.diff(np.sort(attack_probabilities)[:, -2:]).T)
    is_tie = (np.abs(margins).min(axis=0) <= 2 * difference) & ~is_skipped & (difference > 0)
    if mismatch_count := int(((verdicts != expected_verdicts) & ~is_tie).sum()):
        raise ModelError(f"its verdict differs for {mismatch_count} of {len(frame)} test rows")
    return difference


def _run_graph(serialized: bytes, frame: pl.DataFrame) -> list[np.ndarray]:
    session = create_session(serialized)
    arrays = {
        column.name: (column.fill_null("") if column.dtype == pl.String else column).to_numpy()
        for column in frame
    }
    return list(session.run([inputs.SCORE_OUTPUT, inputs.VERDICT_OUTPUT], arrays))


def _generate_rows(manifest: Manifest) -> pl.DataFrame:
    """Return the reference rows, with a rising fraction of their cells replaced."""
    rng = np.random.default_rng(0)
    references = np.resize(np.array(manifest.references), (ROW_COUNT, len(manifest.encoder)))
    replaced_fractions = np.linspace(0, 1, ROW_COUNT)
    # Most rows have no null or special value, because a single null can skip a row.
    special_fractions, null_fractions = rng.choice([0, 0, 0, 0, 0.05, 0.3, 1], (2, ROW_COUNT))
    columns = []
    for reference, (name, rule) in zip(references.T, manifest.encoder.items(), strict=True):
        is_text = inputs.is_text_kind(manifest.inputs.kinds[name])
        special_values: list[object] = list(SPECIAL_CELLS if is_text else SPECIAL_NUMBERS)
        if isinstance(rule, Vocabulary):
            known_values = np.array(
                [*rule.values, UNSEEN_CELL if is_text else UNSEEN_NUMBER], object
            )
            values = known_values[reference.astype(int).clip(0, len(rule.values))]
            texts = [value for value in rule.values if isinstance(value, str)]
            special_values += [f" '{text.upper()}' " for text in texts if text.isascii()]
        else:
            profile = manifest.profile[name]
            known_values = np.array([profile.low, *profile.edges, profile.high], object)
            values = reference.astype(object)
        for fractions, replacements in (
            (replaced_fractions, known_values),
            (special_fractions, np.array(special_values, object)),
            (null_fractions, np.array([None])),
        ):
            is_replaced = rng.random(ROW_COUNT) < fractions
            values = np.where(is_replaced, rng.choice(replacements, ROW_COUNT), values)
        dtype = pl.String if is_text else pl.Float64
        columns.append(pl.Series(name, values.tolist(), dtype, strict=False))
    return pl.DataFrame(columns)
