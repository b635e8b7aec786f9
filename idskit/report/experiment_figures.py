"""An experiment's figures. They use no pyplot, so they need no display and share no state."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from idskit.report.table_formats import format_column_title
from idskit.report.terminal import format_untrusted_text
from idskit.workflows.experiment.plan import MetricName
from idskit.workflows.experiment.summary import ResultGroup, VariantResult

# Dollar signs stay text, and PDF text stays selectable.
FIGURE_STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 8, "pdf.fonttype": 42}
PANEL_INCHES = 3.4
MAX_PANEL_COLUMN_COUNT = 3
MAX_PANEL_COUNT = 24  # per figure; a larger group shows its first models
MAX_CLASS_COUNT = 30  # in a confusion matrix; the most frequent ones
MAX_LABEL_LENGTH = 40
MIN_FALSE_ALARM_RATE = 1e-4  # the left end of the ROC curve's logarithmic axis
LINE_STYLES = ("-", "--", ":", "-.")


def draw_group_figures(group: ResultGroup, metric: MetricName) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of `group` with its kind. Points of a sweep appear only in the sweep."""
    models = [result for result in group.results if not result.variant.sweep_name]
    models = (models or group.results)[:MAX_PANEL_COUNT]
    figures = {
        "roc": _draw_curves(models, is_roc=True),
        "precision-recall": _draw_curves(models, is_roc=False),
        "confusion": _draw_confusion_matrices(models),
        "loss": _draw_losses(models),
        "sweep": _draw_sweeps(group.results, metric),
        "views": _draw_views(models),
    }
    for kind, figure in figures.items():
        if figure:
            figure.suptitle(f"{_format_label(group.data)}, {group.task}")
            yield kind, figure


def _create_panels(count: int, scale: float = 1) -> tuple[Figure, list[Axes]]:
    column_count = min(count, MAX_PANEL_COLUMN_COUNT)
    row_count = math.ceil(count / column_count)
    size = scale * PANEL_INCHES * np.array([1.2 * column_count, row_count])
    figure = Figure(tuple(size), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]


def _draw_curves(models: Sequence[VariantResult], is_roc: bool) -> Figure | None:
    """Draw each model's first run in full color, and its other runs with low opacity."""
    if not any(run.predictions.curve for model in models for run in model.runs):
        return None
    figure, (axes,) = _create_panels(1, scale=1.3)
    lines, labels = [], []
    for index, model in enumerate(models):
        curves = [run.predictions.curve for run in model.runs if run.predictions.curve]
        for run_index, curve in enumerate(curves):
            false_alarm_rates, detection_rates, precisions = np.transpose(curve)
            (line,) = axes.plot(
                *(
                    (false_alarm_rates.clip(MIN_FALSE_ALARM_RATE), detection_rates)
                    if is_roc
                    else (np.append(0, detection_rates), np.append(precisions[0], precisions))
                ),
                color=f"C{index}",
                linestyle=LINE_STYLES[index // 10],
                alpha=0.2 if run_index else 1,
                linewidth=1.2,
            )
            if not run_index:
                areas = (vars(run.metrics)["roc_auc" if is_roc else "pr_auc"] for run in model.runs)
                area = np.mean([value for value in areas if value is not None])
                lines.append(line)
                labels.append(f"{_format_label(model.model)} (AUC {area:.4f})")
    if is_roc:
        axes.set(xscale="log", xlabel="False-alarm rate", ylabel="Detection rate")
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.set(xlabel="Recall", ylabel="Precision")
    axes.grid(alpha=0.3)
    axes.legend(lines, labels, loc="lower right" if is_roc else "lower left")
    return figure


def _draw_confusion_matrices(models: Sequence[VariantResult]) -> Figure:
    """Draw each model's counts, summed over its runs and colored by the fraction of each row."""
    class_count = max(len(model.runs[0].metrics.confusion) for model in models)
    scale = max(1, min(class_count, MAX_CLASS_COUNT) / 8)
    figure, panels = _create_panels(len(models), scale)
    for axes, model in zip(panels, models, strict=True):
        counts: Counter[tuple[str, str]] = Counter()
        totals: Counter[str] = Counter()
        for run in model.runs:
            for true_label, row in run.metrics.confusion.items():
                counts.update({(true_label, verdict): count for verdict, count in row.items()})
                totals[true_label] += sum(row.values())
        shown = dict(totals.most_common(MAX_CLASS_COUNT))
        classes = [name for name in totals if name in shown]
        verdicts = classes + sorted({verdict for _, verdict in counts} - set(totals))
        matrix = np.array([[counts[row, column] for column in verdicts] for row in classes])
        fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        _draw_heat_map(axes, fractions, classes, verdicts)
        for (row, column), count in np.ndenumerate(matrix):
            if count:
                color = "white" if fractions[row, column] > 0.5 else "black"
                axes.text(column, row, f"{count:,}", ha="center", va="center", c=color, size=6)
        axes.set(title=_format_label(model.model), xlabel="Verdict", ylabel="True class")
    return figure


def _draw_losses(models: Sequence[VariantResult]) -> Figure | None:
    """Draw every stage of each model's first run."""
    stages = [
        (model, stage) for model in models for stage in model.runs[0].record.history if stage.loss
    ][:MAX_PANEL_COUNT]
    if not stages:
        return None
    figure, panels = _create_panels(len(stages), scale=0.75)
    for axes, (model, stage) in zip(panels, stages, strict=True):
        for label, losses in (("Training", stage.loss), ("Validation", stage.validation_loss)):
            if losses:
                axes.plot(np.arange(len(losses)) + 1, losses, ".-", markersize=3, label=label)
        title = f"{_format_label(model.model)}: {_format_label(stage.name)}"
        axes.set(title=title, xlabel="Epoch or round", ylabel="Loss")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.legend()
    return figure


def _draw_sweeps(results: Sequence[VariantResult], metric: MetricName) -> Figure | None:
    """Draw `metric` against each sweep's first setting, with a line per value of the others."""
    points = [item for item in results if item.variant.sweep_name and metric in item.metrics]
    if not (names := list(dict.fromkeys(point.variant.sweep_name for point in points))):
        return None
    figure, panels = _create_panels(len(names))
    for axes, name in zip(panels, names, strict=True):
        lines: dict[str, list[VariantResult]] = {}
        for point in (point for point in points if point.variant.sweep_name == name):
            (setting, _), *others = point.variant.sweep_point
            lines.setdefault(", ".join(f"{k}={v}" for k, v in others), []).append(point)
        for label, line in lines.items():
            estimates = [vars(point.metrics[metric]).values() for point in line]
            means, lows, highs = np.array(list(map(list, estimates)), np.float64).T
            values = [_format_label(str(point.variant.sweep_point[0][1])) for point in line]
            errors = np.abs([means - lows, highs - means])
            axes.errorbar(values, means, errors, fmt="o-", capsize=3, label=_format_label(label))
        y_label = format_column_title(metric).removesuffix(", %")
        axes.set(title=_format_label(name), xlabel=_format_label(setting), ylabel=y_label)
        if len(lines) > 1:
            axes.legend()
    return figure


def _draw_views(models: Sequence[VariantResult]) -> Figure | None:
    """Draw the numeric tables that each model's first run stored, such as attention weights."""
    views = [(model, view) for model in models for view in model.runs[0].record.views if view.rows]
    if not (views := views[:MAX_PANEL_COUNT]):
        return None
    width = max(5, 2 + 0.16 * max(len(view.columns) for _, view in views))
    height = sum(2.2 + 0.16 * len(view.rows) for _, view in views)
    figure = Figure((width, height), layout="constrained")
    for index, (model, view) in enumerate(views, 1):
        axes = figure.add_subplot(len(views), 1, index)
        _draw_heat_map(axes, np.array(list(view.rows.values())), list(view.rows), view.columns)
        figure.colorbar(axes.images[0], ax=axes)
        axes.set_title(f"{_format_label(model.model)}: {format_untrusted_text(view.title, 100)}")
    return figure


def _draw_heat_map(
    axes: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    axes.imshow(values, colormaps["Blues"], aspect="auto", vmin=min(0, values.min()))
    axes.set_yticks(range(len(rows)), list(map(_format_label, rows)))
    labels = list(map(_format_label, columns))
    axes.set_xticks(range(len(columns)), labels, rotation=45, ha="right", rotation_mode="anchor")


def _format_label(text: str) -> str:
    return format_untrusted_text(text, MAX_LABEL_LENGTH)
