"""The loader contract: from the bytes of one file to batches of flow records."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, ClassVar, Literal, Protocol

import polars as pl

from idskit.contracts.builds import Build, TrainingSummary
from idskit.contracts.columns import Column

ROW = "#row"  # Int64: the 1-based record number in the file, including skipped records
LINE = "#line"  # Int64: the line number at which a record starts, in line-based formats
SKIP_CAUSE = "#cause"  # String: why a record is skipped
SKIPPED_SCHEMA = pl.Schema({ROW: pl.Int64, LINE: pl.Int64, SKIP_CAUSE: pl.String})
PACKET_SCHEMA = pl.Schema(
    {
        "timestamp": pl.Int64,  # nanoseconds since 1970
        "link_type": pl.UInt16,  # LINKTYPE_* number
        "original_length": pl.UInt32,  # bytes on the wire
        "data": pl.Binary,  # the captured bytes, from the link header on
    }
)

BENIGN = "benign"
ATTACK = "attack"  # an attack of unspecified type
MIXED = "a mixture of meanings"  # in `Table.meanings`, for concatenated exporter versions


class Source(Protocol):
    """One decompressed input."""

    name: str
    head: bytes  # the first `limits.HEAD_BYTES` bytes, or all of a smaller file

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, starting with `head`. Return fewer only at end of file."""

    def seekable_copy(self) -> IO[bytes]:
        """Return the entire input as a seekable file, for formats that cannot be streamed."""


class SharedSource(Source, Protocol):
    """A `Source` that several loaders examine before one of them reads it."""

    def create_head_source(self) -> Source:
        """Return a `Source` that reads only `head`, and consumes nothing of this one."""


@dataclass(frozen=True)
class Profile:
    """A format whose native columns another loader can compute, as a packet meter does."""

    format: str  # the name of that format's loader
    variant: str = ""  # the exporter's build, if builds differ


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading input files."""

    format: str | None = None
    timezone: str | None = None  # for timestamps without an offset; None means UTC
    date_order: Literal["dmy", "mdy"] | None = None
    label: str | None = None  # the name of the label column
    is_label_optional: bool = False  # `label` comes from the model, so a file may omit it
    benign: tuple[str, ...] = ()
    expected_columns: tuple[Column, ...] = ()  # the model's, for formats that declare no columns
    block_bytes: int = 6 << 20
    # If set, `Table.read` also calls it, from any thread, with the name of a table of
    # `RECORD_SCHEMAS` and a frame of such records. If not, loaders skip those records.
    record_sink: Callable[[str, pl.DataFrame], None] | None = None
    allow_truncation: bool = False  # a corrupt compressed file ends early, and is no error
    # A loader that has it in `Loader.profiles` returns the columns and meanings of that format.
    # Other loaders ignore it.
    profile: Profile | None = None
    # Set for a rotated file (see `Loader.read_start_time`). `Table.read` calls it at the end of a
    # file, with the earliest and the latest start time at which the next file continues it. It
    # returns that file, which closes the previous one, or None.
    open_next_file: Callable[[int, int], Source | None] | None = None


@dataclass(frozen=True)
class Batch:
    """Consecutive records, each of which is in either `frame` or `skipped`."""

    frame: pl.DataFrame  # ROW (ascending), the requested columns, and LINE in line-based formats
    skipped: pl.DataFrame = field(default_factory=SKIPPED_SCHEMA.to_frame().clone)

    def skipping(self, causes: pl.Series) -> "Batch":
        """Return a batch in which each record with a non-null value in `causes` is skipped."""
        if causes.null_count() == len(causes):
            return self
        is_skipped = causes.is_not_null()
        locations = self.frame.select(pl.selectors.by_name(ROW, LINE, require_all=False))
        newly_skipped = locations.with_columns(causes.alias(SKIP_CAUSE)).filter(is_skipped)
        skipped = pl.concat([self.skipped, newly_skipped], how="diagonal_relaxed").sort(ROW)
        return Batch(self.frame.filter(~is_skipped), skipped)


@dataclass(frozen=True)
class Conversion:
    """The expression for one field of the common flow record, and any assumption behind it."""

    value: pl.Expr
    assumption: str = ""


@dataclass
class PartitionState:
    """The state of one read of a text file that can be partitioned at line boundaries."""

    is_file_start: bool = True  # the partition starts at byte offset 0
    line_count: int = 0
    has_valid_boundary: bool = True  # the next partition can be parsed from the file's head alone
    # Nothing was inferred from the first records' values, so small files can be read together.
    is_line_independent: bool = False


@dataclass(frozen=True)
class Table:
    """An opened file: its metadata, and a `read` function that may be called once.

    `read` may add to `notes`, `tallies` and `indicator_counts`. `finalize_metadata` then sees the
    indicator counts of the entire file, even if several processes read it, and may correct
    `meanings` and `common`.
    """

    columns: tuple[Column, ...]
    read: Callable[[Collection[str]], Iterator[Batch]]  # takes the requested column names
    dialect: str = ""
    has_inferred_columns: bool = False  # inferred from the file, so the model must store them
    common: dict[str, Conversion] = field(default_factory=dict)
    ignored_columns: tuple[str, ...] = ()  # columns of the file that are not declared
    one_way: bool = False  # records are unidirectional flows
    labels: tuple[str, ...] = ()  # the binary label column, then the attack type columns
    # Column semantics that differ between exporter versions. They must equal the model's.
    meanings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # shown to the user
    tallies: dict[str, int] = field(default_factory=dict)  # counters other than flow records
    # Set before `read`: a malformed value in these columns skips the record. Empty means all.
    required_columns: set[str] = field(default_factory=set)
    indicator_counts: Counter[str] = field(default_factory=Counter)
    finalize_metadata: Callable[[], None] = lambda: None
    # None disables partitioning, which is necessary if a row depends on other rows.
    passage: PartitionState | None = None
    # Non-empty if the file holds no flows, but only records of these tables of `RECORD_SCHEMAS`.
    # `common` is then empty, and `read` yields batches that have only skipped records.
    record_tables: tuple[str, ...] = ()
    # For a format that holds packets, an alternative to `read`. It takes a Wireshark display
    # filter, and yields the selected packets in the file's order, with PACKET_SCHEMA.
    read_packets: Callable[[str], Iterator[pl.DataFrame]] | None = None
    # Returns the exporter's build, as far as the first rows and `indicator_counts` show it.
    get_build: Callable[[], Build | None] = lambda: None


class Loader(ABC):
    """Detects and reads one file format. One instance serves all files of that format."""

    title: ClassVar[str]  # completes "this is ...", as in "a Zeek conn.log"
    mapping_version: ClassVar[int] = 1  # increment when a column or conversion changes meaning
    groups_kinds: ClassVar[bool] = False  # `classify` maps several attack types to one class
    synonyms: ClassVar[tuple[tuple[str, ...], ...]] = ()  # each tuple lists the names of one class
    # For the unknown-format error: magic bytes -> text that completes "FILE is ...".
    magic_hints: ClassVar[Mapping[bytes, str]] = {}
    # For the same error: the command that exports delimited text instead of aligned columns.
    export_command: ClassVar[str] = ""
    # As in `Table`. Commands that need flows leave such a loader out of format detection.
    record_tables: ClassVar[tuple[str, ...]] = ()
    # For the detection of duplicates. The field `id` differs between flows with equal endpoints:
    has_flow_ids: ClassVar[bool] = False
    has_distinct_flows: ClassVar[bool] = False  # one file never has two records of one flow
    profiles: ClassVar[tuple[Profile, ...]] = ()  # the supported values of `ReadOptions.profile`
    # What each `Profile.variant` of this format computes. The first is the default.
    builds: ClassVar[Mapping[str, Build]] = {}
    # The features that a profile of this format computes exactly. Empty means all.
    profile_features: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def claim(self, source: Source, options: ReadOptions) -> int:
        """Return how specifically `source.head` matches this format, or 0. The highest wins."""

    @abstractmethod
    def open(self, source: Source, options: ReadOptions) -> Table:
        """Return the file's `Table`, without reading beyond `source.head`."""

    def read_start_time(self, source: Source) -> int | None:
        """Return the first time in `source.head`, in microseconds since 1970, or else None.

        Override this for a format whose flows continue from one rotated file into the next.
        It is called for files of any format, and must not read beyond `source.head`.
        """
        return None

    def describe_unreadable_file(self, head: bytes) -> str | None:
        """Return text that completes "FILE is ...", if `head` is an unsupported form of the format.

        This is called only for a file that no loader claims. Name the cause and the remedy.
        """
        return next(
            (hint for magic, hint in self.magic_hints.items() if head.startswith(magic)), None
        )

    def classify(self, label: str) -> str | None:
        """Return the class name for `label`, or None if it is unknown.

        This is not called for standard labels such as "normal".
        """
        return label

    def infer_build(self, summary: TrainingSummary) -> Build | None:
        """Return the build of a stored model's training files, if `summary` determines it."""
        return None

    def get_export_columns(self, variant: str) -> dict[str, pl.Expr]:
        """Return the columns that build `variant` writes, in order, by their names in its header.

        An expression reads native columns, and a field of the common flow record as "#" + name.
        "#class" is the class name, or null. A column whose input is absent is omitted.
        """
        return {}
