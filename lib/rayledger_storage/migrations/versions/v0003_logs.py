"""Saved logs, which are outside the chain of events so that they can expire apart from it."""

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "rayledger_logs",
        Column("installation", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        *(Column(name, BigInteger, nullable=False) for name in ("stream", "sequence", "time")),
        *(Column(name, Text, nullable=False) for name in ("namespace", "uid", "log")),
        *(Column(name, BigInteger, nullable=False) for name in ("start", "stop", "size")),
        Column("digest", LargeBinary, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("rayledger_logs_digest", "rayledger_logs", ["installation", "digest"], unique=True)
    op.create_index("rayledger_logs_uid", "rayledger_logs", ["installation", "uid", "number"])
    op.create_index("rayledger_logs_log", "rayledger_logs", ["installation", "log", "start"])
    op.create_index("rayledger_logs_usage", "rayledger_logs", ["installation", "namespace", "log", "time", "size"])
