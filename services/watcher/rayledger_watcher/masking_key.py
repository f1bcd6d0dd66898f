"""Loads or creates the masking key. With a new key every masked value seems to change, and nothing else does."""

import os
import secrets
from pathlib import Path

import structlog

from rayledger_runtime.settings import Settings

log = structlog.get_logger()


def masking_key(settings: Settings) -> bytes:
    if settings.masking_key:
        return settings.masking_key.get_secret_value().encode()
    file = settings.folder / "masking.key"
    key = secrets.token_hex(32).encode()
    try:
        if file.exists() and (kept := file.read_bytes().strip()):
            return kept
        _write(file, key)
    except OSError as error:
        log.warning("cannot keep the masking key, so secrets will seem to change at a restart", error=str(error))
    return key


def _write(file: Path, key: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as out:
        out.write(key)
