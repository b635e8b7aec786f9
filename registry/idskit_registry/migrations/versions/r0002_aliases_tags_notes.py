"""Create the tables aliases, tags and notes, and an index on versions.sha256."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("ix_versions_sha256", "versions", ["sha256"])
    op.create_table(
        "aliases",
        sa.Column("model_id", sa.Integer, sa.ForeignKey("models.id"), primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column(
            "version_id", sa.Integer, sa.ForeignKey("versions.id"), nullable=False, index=True
        ),
    )
    op.create_table(
        "tags",
        sa.Column("version_id", sa.Integer, _make_version_foreign_key(), primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
    )
    op.create_table(
        "notes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "version_id", sa.Integer, _make_version_foreign_key(), nullable=False, index=True
        ),
        sa.Column("created", sa.DateTime, nullable=False),
        sa.Column("text", sa.String, nullable=False),
    )


def _make_version_foreign_key() -> sa.ForeignKey:
    return sa.ForeignKey("versions.id", ondelete="CASCADE")
