"""Which Kubernetes cluster each installation is of, and until when it was seen."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "rayledger_clusters",
        Column("installation", Text, primary_key=True),
        Column("identity", Text),
        Column("seen_at", BigInteger),
    )
