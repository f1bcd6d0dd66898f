"""Checks that `run` could continue its ledger, and how many days of history fit in it."""

from datetime import timedelta

from rayledger.doctor.results import CheckResult, from_error
from rayledger_proto.observations import KubeCluster
from rayledger_query.ledger import LedgerHead
from rayledger_runtime.errors import UserError
from rayledger_runtime.settings import Settings
from rayledger_storage.clusters import OtherCluster
from rayledger_storage.file import open_ledger

DAY = timedelta(days=1)
MIN_SPAN = timedelta(hours=1)
"""In a younger ledger, the first snapshot is most of the data, and the rate seems far higher than it is."""


def check_history(running: LedgerHead | None, cluster: KubeCluster | None, settings: Settings) -> list[CheckResult]:
    """Judges the running store's ledger or, if no store runs, the one in the data folder."""
    findings, on_disk = [], None
    if not settings.database_url and (file := settings.folder / "ledger.db").exists():
        try:
            with open_ledger(file, settings.installation) as reader:
                on_disk = reader.head()
        except UserError as error:
            findings.append(from_error("history", error, "warning"))
    if on_disk and on_disk.cluster and cluster and on_disk.cluster.differs_from(cluster):
        findings.append(from_error("history", OtherCluster(on_disk.cluster, cluster)))
    if head := running or on_disk:
        findings += days_that_fit(head, settings)
    return findings


def days_that_fit(head: LedgerHead, settings: Settings) -> list[CheckResult]:
    if not (usage := head.usage) or not head.time:
        return []
    limit = settings.retain_megabytes << 20 if usage.limit_bytes is None else usage.limit_bytes
    wanted = settings.retain_days if usage.retain_days is None else usage.retain_days
    # At rest nothing is written, so the last event may be long past.
    span = max(max(head.time, head.seen_at or head.time) - usage.since, timedelta(seconds=1))
    daily = max(usage.bytes, 1) / (span / DAY)
    rate = f"the ledger grows by {_rounded(daily / 2**20)} MB a day"
    if not limit:
        return [CheckResult("history", "ok", f"{rate}, and has no size limit")]
    fit = limit / daily
    message = f"{rate}, so about {_rounded(fit)} days of history fit in {limit >> 20} MB"
    if span < MIN_SPAN:
        return [CheckResult("history", "ok", f"{message}, but less than an hour of it is too little to go by")]
    if fit >= wanted:
        return [CheckResult("history", "ok", message)]
    remedy = f"raise --retain-megabytes to {daily * wanted / 2**20:.0f} or more, or lower --retain-days"
    return [CheckResult("history", "warning", f"{message}, not the {wanted:g} of --retain-days", remedy)]


def _rounded(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{number:.2g}"
