"""Classification metrics, the per-class table and the confusion matrix."""

from rich.console import Group, RenderableType
from rich.table import Table

from idskit.evaluation.metrics import PRIMARY_METRIC_NAMES, Metrics
from idskit.report.terminal import (
    BLANK_LINE,
    escape_text,
    format_count,
    format_percent,
    render_key_values,
    render_section,
    render_table,
)

PRIMARY_METRIC_TITLES = ("Accuracy", "Macro-F1", "Detection rate", "False alarm rate")
MAX_MATRIX_WIDTH, COLUMN_GAP_WIDTH = 78, 2  # characters
MAX_MISCLASSIFICATION_ROW_COUNT = 12


def format_primary_metrics(metrics: Metrics) -> list[str]:
    """Return the formatted value of each metric in PRIMARY_METRIC_TITLES."""
    rates = metrics.detection_rate, metrics.false_alarm_rate
    return [
        format_percent(metrics.accuracy),
        f"{metrics.macro_f1:.3f}",
        *map(format_percent, rates),
    ]


def format_confidence_intervals(metrics: Metrics) -> list[str]:
    """Return the 95% confidence interval of each primary metric, or "" if it has none."""
    intervals = []
    for name in PRIMARY_METRIC_NAMES:
        scale, digits = (1, 3) if name == "macro_f1" else (100, 2)
        intervals.append(
            "-".join(f"{scale * bound:.{digits}f}" for bound in metrics.intervals.get(name, ()))
        )
    return intervals


def _render_secondary_metrics(metrics: Metrics) -> Table:
    aucs = metrics.roc_auc and f"ROC {metrics.roc_auc:.4f}, precision-recall {metrics.pr_auc:.4f}"
    operating_points = (
        f"{format_percent(detection_rate)} at a {100 * float(false_alarm_rate):g}% false alarm rate"
        for false_alarm_rate, detection_rate in metrics.detection_at.items()
        if detection_rate is not None
    )
    unseen_detection = (
        f"{format_percent(metrics.unseen_recall)} of "
        f"{format_count(metrics.unseen_rows, 'row')} detected"
    )
    return render_key_values(
        [
            ("AUC", aucs),
            ("Detection rate", "\n".join(operating_points)),
            ("Unseen attack types", unseen_detection if metrics.unseen_rows else None),
            ("Calibration error", f"{metrics.calibration_error:.3f}"),
        ]
    )


def render_metrics(metrics: Metrics, row_noun: str) -> RenderableType:
    """Return the metrics and confusion matrix sections. `row_noun` is like "test row"."""
    class_rows = (
        (
            name,
            f"{class_metrics.support:,}",
            format_percent(class_metrics.precision),
            format_percent(class_metrics.recall),
            f"{class_metrics.f1:.3f}",
        )
        for name, class_metrics in metrics.per_class.items()
    )
    population_count = sum(class_metrics.support for class_metrics in metrics.per_class.values())
    weighting_note = f", weighted to represent {population_count:,}" if metrics.sample else ""
    return Group(
        render_section(
            f"Metrics on {format_count(metrics.rows, row_noun)}{weighting_note}",
            render_table(
                ("", *PRIMARY_METRIC_TITLES),
                [
                    ("", *format_primary_metrics(metrics)),
                    ("95% CI", *format_confidence_intervals(metrics)),
                ],
            ),
            BLANK_LINE,
            _render_secondary_metrics(metrics),
            BLANK_LINE,
            render_table(("Class", "Rows", "Precision", "Recall", "F1"), class_rows),
        ),
        render_section("Confusion matrix (rows: true class, columns: verdict)", matrix)
        if (matrix := _render_confusion_matrix(metrics))
        else render_section(
            "Most frequent misclassifications", _render_misclassifications(metrics)
        ),
    )


def _render_confusion_matrix(metrics: Metrics) -> Table | None:
    """Return the matrix, or None if it exceeds MAX_MATRIX_WIDTH even with numbered columns.

    Columns are headed by class names where the width allows, and by class numbers otherwise.
    """
    names = list(metrics.confusion)
    columns = list(metrics.confusion[names[0]])  # the classes, then `unknown` if it occurs
    max_count_texts = [
        f"{max(row[name] for row in metrics.confusion.values()):,}" for name in columns
    ]

    def is_within_max_width() -> bool:
        widths = (
            COLUMN_GAP_WIDTH + max(map(len, texts))
            for texts in zip(columns, max_count_texts, strict=True)
        )
        return max(map(len, names)) + sum(widths) <= MAX_MATRIX_WIDTH

    if not is_within_max_width():
        columns[: len(names)] = map(str, range(1, len(names) + 1))
        names = [f"{number} {name}" for number, name in enumerate(names, 1)]
    if not is_within_max_width():
        return None
    rows = []
    for name, (true_label, verdicts) in zip(names, metrics.confusion.items(), strict=True):
        cells = (
            escape_text(f"{count:,}", "green" if verdict == true_label else "red")
            if count
            else escape_text(".", "dim")
            for verdict, count in verdicts.items()
        )
        rows.append((name, *cells))
    return render_table(("", *columns), rows)


def _render_misclassifications(metrics: Metrics) -> Table:
    misclassifications = sorted(
        (-count, true_label, verdict)
        for true_label, verdicts in metrics.confusion.items()
        for verdict, count in verdicts.items()
        if count and verdict != true_label
    )
    rows = (
        (true_label, verdict, f"{-count:,}")
        for count, true_label, verdict in misclassifications[:MAX_MISCLASSIFICATION_ROW_COUNT]
    )
    return render_table(("True class", "Verdict", "Rows"), rows, text_column_count=2)
