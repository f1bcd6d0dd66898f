"""What every part of the prober needs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from rayledger_core.state import View
from rayledger_prober.masker import Maskers
from rayledger_prober.transport import PodTransport, open_transport
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings


class ProberContext(NamedTuple):
    settings: Settings
    view: View
    kube: Kube
    transport: PodTransport
    maskers: Maskers


@asynccontextmanager
async def open_context(kube: Kube, settings: Settings, view: View, *, read_only: bool) -> AsyncIterator[ProberContext]:
    async with open_transport(kube, settings, read_only=read_only) as transport:
        yield ProberContext(settings, view, kube, transport, Maskers(settings, view))
