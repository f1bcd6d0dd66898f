"""Runs all the checks."""

import asyncio

from rayledger.doctor.cluster import check_cluster
from rayledger.doctor.history import check_history
from rayledger.doctor.local import check_nats, check_store
from rayledger.doctor.results import DoctorReport
from rayledger_runtime.settings import Settings


def run_checks(settings: Settings, server: str | None) -> DoctorReport:
    findings, cluster = asyncio.run(check_cluster(settings))
    store, head = check_store(server, settings)
    findings += [check_nats(settings), store, *check_history(head, cluster, settings)]
    ok = all(finding.level != "problem" for finding in findings)
    return DoctorReport(ok=ok, mode=settings.mode, cluster=cluster, findings=findings)
