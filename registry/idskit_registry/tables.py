"""The table definitions at the latest schema revision."""

from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

metadata = MetaData()


def _make_version_id_column() -> Column[int]:
    return Column("version_id", ForeignKey("versions.id", ondelete="CASCADE"), primary_key=True)


models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("last_number", Integer, nullable=False),  # prevents reuse of version numbers
)

versions = Table(
    "versions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_id", ForeignKey("models.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("created", DateTime, nullable=False),  # UTC
    Column("sha256", String, nullable=False, index=True),  # of the bundle
    Column("size", Integer, nullable=False),
    Column("summary", JSON, nullable=False),  # the fields that `models list` shows
    UniqueConstraint("model_id", "number"),
)

bundles = Table(
    "bundles", metadata, _make_version_id_column(), Column("data", LargeBinary, nullable=False)
)

metrics = Table(
    "metrics",
    metadata,
    _make_version_id_column(),
    Column("name", String, primary_key=True),
    Column("value", Float, nullable=False),
)

data_files = Table(
    "data_files",
    metadata,
    _make_version_id_column(),
    Column("position", Integer, primary_key=True),
    Column("role", String, nullable=False),  # train, test or calibrate
    Column("path", String, nullable=False),
    Column("sha256", String, nullable=False),
    Column("rows", Integer, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("model_id", ForeignKey("models.id"), primary_key=True),
    Column("name", String, primary_key=True),
    # No cascade, so that SQLite rejects deleting a version that has an alias.
    Column("version_id", ForeignKey("versions.id"), nullable=False, index=True),
)

tags = Table("tags", metadata, _make_version_id_column(), Column("name", String, primary_key=True))

notes = Table(
    "notes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("version_id", ForeignKey("versions.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("created", DateTime, nullable=False),  # UTC
    Column("text", String, nullable=False),
)
