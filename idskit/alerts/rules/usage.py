"""What label rules did, as a model's record stores it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RuleUsage:
    """One rule, and its effect. The field names are stored keys."""

    line: int
    text: str
    label: str | None  # None if the rule leaves its flows unlabeled
    origin: str | None  # such as "analyzer beacon"; None if the analyst wrote the rule
    flows: int  # that it labeled
    overridden: int  # flows that it matched, but to which an earlier rule gave another label


@dataclass(frozen=True)
class LabelRuleUsage:
    """A file of label rules, and their effect. The field names are stored keys."""

    path: str
    sha256: str
    rules: list[RuleUsage]
