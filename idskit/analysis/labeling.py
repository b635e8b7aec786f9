"""Labeling of flows by the file of `--label-rules`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from idskit.alerts.rules.matcher import RuleMatcher
from idskit.alerts.rules.rule_file import format_line_numbers, read_rule_file
from idskit.alerts.rules.syntax import FIELD_TITLES, Rule
from idskit.alerts.rules.usage import LabelRuleUsage, RuleUsage
from idskit.analysis.flow_names import read_flow_names
from idskit.analysis.flow_table import SOURCE_FIELDS, convert_flows
from idskit.contracts.errors import InputError, SettingError, format_name_list
from idskit.contracts.loader import ATTACK, BENIGN, ROW, Batch, ReadOptions
from idskit.contracts.progress import ProgressCallback, ignore_progress
from idskit.flows.enrichment.biflow import IS_REPLY_COLUMN
from idskit.flows.inputs.discovery import Input
from idskit.flows.inputs.input_file import BatchTransform, InputFile
from idskit.flows.inputs.mapped_reader import ATTACK_TYPE_COLUMN, CLASS_COLUMN
from idskit.flows.records.direction import swap_endpoints
from idskit.flows.records.labels import LabelNormalizer, get_label_key

LABEL_RULE_EXAMPLES = (
    "from 10.0.0.9 to 192.0.2.1 tcp port 443 since 2026-01-02T14:30 as beacon, "
    "or: remaining as benign"
)
NON_ATTACK_CLASSES = (BENIGN, "normal", "legitimate", "unlabeled", "unlabelled")
NON_ATTACK_SYNONYMS = {
    *("falsepositive", "falsealarm", "fp", "clean", "safe", "good", "ok", "harmless", "legit"),
    *("allow", "allowed", "ignore", "ignored", "skip", "exclude", "excluded", "none"),
}


class FlowLabeler:
    """Call `label_file` before reading each file, and then `get_notes` and `get_usage`."""

    def __init__(
        self,
        rules_path: Path,
        paths: Sequence[Input],
        options: ReadOptions,
        label_normalizer: LabelNormalizer,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        """Read the rules. If any has a domain, also read the names in the inputs `paths`."""
        self._file = read_rule_file(
            rules_path, "--label-rules", LABEL_RULE_EXAMPLES, _validate_rule, options.timezone
        )
        if not self._file.rules:
            raise SettingError(f"{rules_path} has no rules. Write {LABEL_RULE_EXAMPLES}")
        self._rules = sorted(self._file.rules, key=_get_precedence)
        self._matcher = matcher = RuleMatcher(self._rules)
        self._label_normalizer = label_normalizer
        self._classes = pl.Series(dtype=pl.String)  # by rule
        self._counts = {
            name: np.zeros(len(self._rules), np.int64)
            for name in ("matched", "labeled", "overridden")
        }
        self._relabeled_paths: list[str] = []
        self._unmatched_count = 0
        self._names = None
        if matcher.domains:
            self._names = read_flow_names(
                paths, options, lambda names: matcher.match_domains(names).is_not_null(), progress
            )
            if cause := self._names.missing_cause:
                raise InputError(
                    f"{rules_path}, {format_line_numbers(self._select_rules('domain'))}: a domain "
                    f"cannot label flows, because {cause}. Pass the capture or the directory "
                    "with all logs, or replace the domain with its addresses."
                )

    def label_file(self, file: InputFile) -> None:
        """Make `file.read_batches` give `CLASS_COLUMN` and `ATTACK_TYPE_COLUMN` from the rules.

        A flow that no rule matches keeps the file's own label, or else has null.
        """
        for field, title in FIELD_TITLES.items():
            if field not in file.table.common and (rules := self._select_rules(field)):
                raise InputError(
                    f"{self._file.path}, {format_line_numbers(rules)}: {file.name} has no {title}, "
                    "so the rule cannot apply. Use an export that has them, or remove the rule."
                )
        if self._classes.is_empty():
            normalize = self._label_normalizer.normalize_rule_class
            names = [normalize(rule.class_name or "", file.loader) for rule in self._rules]
            for rule, name in zip(self._rules, names, strict=True):
                if name not in (None, BENIGN, ATTACK) and _resembles_non_attack(name):
                    raise SettingError(
                        f"{self._file.path}, line {rule.line_number}: {name[:60]} would be learned "
                        "as an attack class. Write benign or unlabeled, with any comment after #, "
                        "or name the attack."
                    )
            self._classes = pl.Series(names, dtype=pl.String)
        if file.table.labels:
            self._relabeled_paths.append(file.name)
        fields = [name for name in SOURCE_FIELDS if name in file.table.common]
        file.transforms.append(BatchTransform(fields, partial(self._label_batch, file, fields)))

    def _select_rules(self, field: str) -> list[Rule]:
        return [rule for rule in self._file.rules if field in rule.fields]

    def _label_batch(self, file: InputFile, fields: list[str], batch: Batch) -> Batch:
        frame = batch.frame
        recorded = pl.DataFrame([frame[ROW], *(frame[f"#{name}"].alias(name) for name in fields)])
        is_unmerged = file.table.one_way and IS_REPLY_COLUMN not in frame
        flows = convert_flows(recorded, file.table.one_way)
        if self._names:
            flows = self._names.add_names(flows)
        matches = self._matcher.match_rows(flows)
        # Where the initiator is uncertain, a rule may name the hosts in either order.
        if "src" in recorded:
            indices = (flows["src"].ne_missing(recorded["src"]) | is_unmerged).arg_true()
            swapped = self._matcher.match_rows(swap_endpoints(flows[indices], pl.lit(True)))
            matches = pl.concat([matches, swapped.with_columns(index=indices[swapped["index"]])])
        first = self._select_first_matches(matches)
        self._unmatched_count += len(frame) - len(first)
        labels = self._classes[first["rule"]]
        unlabeled = pl.Series([None], dtype=pl.String).new_from_index(0, len(frame))
        return replace(
            batch,
            frame=frame.with_columns(
                frame.get_column(name, default=unlabeled)
                .alias(name)
                .scatter(first["index"], labels)
                for name in (CLASS_COLUMN, ATTACK_TYPE_COLUMN)
            ),
        )

    def _select_first_matches(self, matches: pl.DataFrame) -> pl.DataFrame:
        """Return the first `rule` of each `index`, and add all of `matches` to the counts."""
        matches = matches.unique().with_columns(first=pl.min("rule").over("index"))
        is_first = matches["rule"] == matches["first"]
        is_overridden = self._classes[matches["rule"]].ne_missing(self._classes[matches["first"]])
        rules = matches["rule"]
        subsets = (rules, rules.filter(is_first), rules.filter(is_overridden))
        for counts, subset in zip(self._counts.values(), subsets, strict=True):
            counts += np.bincount(subset.to_numpy(), minlength=len(self._rules))
        return matches.filter(is_first).sort("index")

    def get_usage(self) -> LabelRuleUsage:
        """Return the rules, with the flows that they have labeled so far."""
        usages = (
            RuleUsage(
                rule.line_number,
                rule.text,
                self._classes[index],
                rule.origin,
                int(self._counts["labeled"][index]),
                0 if rule.is_fallback else int(self._counts["overridden"][index]),
            )
            for index, rule in enumerate(self._rules)
        )
        return LabelRuleUsage(
            self._file.path, self._file.sha256, sorted(usages, key=lambda usage: usage.line)
        )

    def get_notes(self) -> list[str]:
        """Return notes on unused and overlapping rules, and on the flows that no rule matched."""
        path, notes = self._file.path, []
        counts = (self._counts["matched"], self._counts["overridden"], self._classes)
        unused, overlapping = [], {}
        for rule, matched_count, overridden_count, label in zip(self._rules, *counts, strict=True):
            if not matched_count:
                unused.append(rule)
            elif overridden_count and label and not rule.is_fallback:
                overlapping[rule.line_number] = overridden_count
        if unused:
            notes.append(
                f"No flow matches {format_line_numbers(unused)} of {path}. "
                "Check the addresses, the period and its time zone."
            )
        if overlapping:
            lines = (f"line {line} ({count:,})" for line, count in overlapping.items())
            notes.append(
                f"Rules overlap in {path}. An earlier rule gave another label to flows of "
                f"{format_name_list(lines)}."
            )
        if self._relabeled_paths:
            notes.append(
                f"Where a rule matches, it replaces the labels in "
                f"{format_name_list(self._relabeled_paths, 3)}."
            )
        elif self._unmatched_count:
            notes.append(
                f"Flows that match no rule of {path} are unlabeled: {self._unmatched_count:,}. "
                "To label them, add the line: remaining as benign"
            )
        return notes


def _get_precedence(rule: Rule) -> tuple[bool, bool]:
    """Return a sort key that puts fallbacks last, and among them those that match any host."""
    return rule.is_fallback, rule.is_fallback and not any(rule.patterns)


def _resembles_non_attack(class_name: str) -> bool:
    """Return whether `class_name` is a synonym, a typo or an extension of benign or unlabeled."""
    first_word = get_label_key(re.split(r"[\W_]", class_name)[0])
    # The same initial excludes negations, such as nonbenign.
    candidates = [name for name in NON_ATTACK_CLASSES if name[0] == first_word[:1]]
    return get_label_key(class_name) in NON_ATTACK_SYNONYMS or bool(
        get_close_matches(first_word, candidates, cutoff=0.8)
    )


def _validate_rule(rule: Rule) -> None:
    if not rule.class_name:
        raise ValueError("the class is missing. End the rule with: as CLASS")
    if rule.kind or rule.incident_id:
        raise ValueError("a label rule selects traffic, so it cannot have a kind or an incident")
