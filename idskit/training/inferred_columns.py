"""The inference for generic tables that needs the rows of all files: types, and label copies."""

from collections.abc import Collection, Sequence

import polars as pl

from idskit.contracts.columns import fold
from idskit.contracts.errors import InputError
from idskit.contracts.loader import BENIGN
from idskit.detector.manifest import Schema
from idskit.flows import limits
from idskit.flows.inputs.mapped_reader import CLASS_COLUMN
from idskit.flows.parsing.numbers import NumberFormat
from idskit.flows.readers.inference import words
from idskit.flows.readers.inference.summary import ColumnSummary
from idskit.flows.records.labels import get_label_key

MIN_ROW_COUNT = 10  # benign rows, and as many attack rows; fewer can agree by chance
MIN_BALANCED_ACCURACY = 0.95  # of a column whose name or values are those of a label
MIN_LABEL_WORD_FRACTION = 0.5
MIN_ROWS_PER_VALUE = 4  # with fewer, any column determines the class
_BINARY_WORDS = ({"yes", "no"}, {"y", "n"}, {"t", "f"}, {"good", "bad"})


def unify_column_types(
    frames: Sequence[pl.DataFrame], file_kinds: Sequence[dict[str, str]]
) -> list[pl.DataFrame]:
    """Return `frames` with one type for each column that is numeric in only some of the files.

    `file_kinds` has each file's column kinds, and is updated in place.
    """
    frames = list(frames)
    for name in file_kinds[0]:
        if {kinds.get(name) for kinds in file_kinds} != {"number", "category"}:
            continue
        summary = ColumnSummary()
        for frame in frames:
            summary.add_cells(frame[name])
        convert = _convert_to_numbers if summary.is_numeric else _convert_to_text
        frames = [frame.with_columns(convert(frame[name])) for frame in frames]
        for kinds in file_kinds:
            kinds[name] = "number" if summary.is_numeric else "category"
    return frames


def exclude_label_copies(
    schema: Schema, frame: pl.DataFrame, included_columns: Collection[str], notes: list[str]
) -> Schema:
    """Return `schema` without the features that restate the label, and name them in `notes`."""
    included_keys = set(map(fold, included_columns))
    candidates = [name for name in schema.kinds if fold(name) not in included_keys]
    if not (copies := _find_label_copies(frame[candidates], frame[CLASS_COLUMN])):
        return schema
    notes.append(
        f"Excluded from the features because they restate the label: {', '.join(copies)}. "
        "To train on one, pass --with COLUMN."
    )
    if len(copies) == len(schema.kinds):
        raise InputError(f"No feature column remains to train on. {notes[-1]}")
    return schema.select_columns([name for name in schema.kinds if name not in copies])


def _find_label_copies(features: pl.DataFrame, classes: pl.Series) -> list[str]:
    """Return the columns of `features` that restate `classes`.

    To separate the classes is not enough, since a true feature may: the column's name or values
    must also be those of a label.
    """
    attack_count = int((classes != BENIGN).sum())
    if min(attack_count, classes.count() - attack_count) < MIN_ROW_COUNT:
        return []
    class_keys = {get_label_key(name) for name in classes.drop_nulls().unique()}
    return [
        cells.name
        for cells in features
        if cells.n_unique() <= limits.LABELS
        and _is_label_copy(cells.name, _count_pairs(cells, classes), class_keys)
    ]


def _convert_to_numbers(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    number_format = NumberFormat.from_sample(cells, expect_point=True)
    return number_format.parse_numbers(cells)[0].alias(cells.name)


def _convert_to_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells
    return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _count_pairs(cells: pl.Series, classes: pl.Series) -> pl.DataFrame:
    """Return a row per value and class, with its fraction of the benign or of the attack rows."""
    pairs = pl.DataFrame({"value": cells, "class": classes}).drop_nulls("class")
    counts = (
        pairs.group_by("value", "class").len().with_columns(is_benign=pl.col("class") == BENIGN)
    )
    return counts.with_columns(fraction=pl.col("len") / pl.sum("len").over("is_benign"))


def _is_label_copy(name: str, pairs: pl.DataFrame, class_keys: Collection[str]) -> bool:
    name_words = words.split_words(name)
    if _is_class_indicator(name, pairs, class_keys):
        return True
    fractions = pairs.group_by("value", "is_benign").agg(pl.sum("fraction"))
    accuracy = fractions.group_by("value").agg(pl.max("fraction"))["fraction"].sum() / 2
    if (
        accuracy < MIN_BALANCED_ACCURACY
        or pairs["value"].n_unique() > pairs["len"].sum() / MIN_ROWS_PER_VALUE
    ):
        return False
    if words.POSSIBLE_LABEL_NAME.search(name_words):
        return True
    has_feature_name = bool(words.FEATURE_WORD.search(name_words))
    if pairs["value"].dtype == pl.String and _has_label_values(pairs, has_feature_name):
        return True
    return not has_feature_name and _is_class_code(pairs)


def _is_class_indicator(name: str, pairs: pl.DataFrame, class_keys: Collection[str]) -> bool:
    """Return whether a 0/1 column is named after an attack or a class, and is 1 only there."""
    if pairs["value"].dtype == pl.String or set(pairs["value"].drop_nulls()) != {0, 1}:
        return False
    has_class_name = (
        fold(words.split_words(name).removeprefix("is ")) in class_keys
        and not words.FEATURE_WORD.search(words.split_words(name))
    ) or any(words.has_match(pattern, name) for pattern in (words.ATTACK_VALUE, words.BENIGN_VALUE))
    return has_class_name and pairs.filter(value=1)["is_benign"].n_unique() == 1


def _has_label_values(pairs: pl.DataFrame, has_feature_name: bool) -> bool:
    """Return whether most benign rows say that they are, or most attack rows name an attack."""
    fractions = {True: 0.0, False: 0.0}
    for value, is_benign, fraction in pairs.select("value", "is_benign", "fraction").rows():
        if words.has_match(words.BENIGN_VALUE if is_benign else words.ATTACK_VALUE, value):
            fractions[is_benign] += fraction
    # A connection state may be "normal", and a user agent may be a scanner's.
    combine = min if has_feature_name else max
    return combine(fractions.values()) > MIN_LABEL_WORD_FRACTION


def _is_class_code(pairs: pl.DataFrame) -> bool:
    """Return whether one value means exactly benign, and the others number or rename classes."""
    benign_values = pairs.filter("is_benign")["value"].to_list()
    values = pairs["value"].to_list()
    if len(benign_values) > 1 or values.count(benign_values[0]) > 1:
        return False
    if pairs["value"].dtype == pl.String:
        if any(words.has_match(words.PROTOCOL_VALUE, value) for value in values):
            return False
        is_bijection = len(pairs) == len(set(values)) == pairs["class"].n_unique()
        has_binary_words = {str(value).lower() for value in values} in _BINARY_WORDS
        return has_binary_words or (is_bijection and len(pairs) > 2)
    codes = set(values) - {None}
    return codes == {-1, 1} or any(codes == {*range(first, first + len(codes))} for first in (0, 1))
