"""The check that skipped rows do not remove a class from the training data."""

from collections import Counter
from collections.abc import Sequence

from idskit.contracts.errors import InputError
from idskit.flows.inputs.input_file import InputFile

MIN_SKIPPED_ROW_COUNT = 10  # fewer may be corrupt lines, whose labels are no classes


def check_lost_classes(files: Sequence[InputFile], notes: list[str]) -> None:
    """Raise `InputError` if a class has only skipped rows. Add to `notes` if most are skipped."""
    kept_counts = sum((file.read_stats.labels for file in files), Counter[str]())
    causes_by_class: dict[str, Counter[str]] = {}
    for file in files:
        for (name, cause), count in file.skipped_class_counts.items():
            if name is not None:
                causes_by_class.setdefault(name, Counter())[cause] += count
    for name, causes in sorted(causes_by_class.items()):
        if causes.total() < max(MIN_SKIPPED_ROW_COUNT, kept_counts[name]):
            continue
        text = (
            f"{causes.total():,} of the {causes.total() + kept_counts[name]:,} rows of the class "
            f"{name} were skipped ({max(sorted(causes), key=causes.__getitem__)}). "
            "Correct that column, or exclude it with --without."
        )
        if not kept_counts[name]:
            raise InputError(text)
        notes.append(text)
