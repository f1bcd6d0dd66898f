"""Connects the store to SQLite or PostgreSQL."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import asyncpg  # type: ignore[import-untyped]
from sqlalchemy import URL, Connection, cast, event, func, make_url, select
from sqlalchemy.dialects.postgresql import REGCLASS
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from rayledger_runtime.errors import UserError, describe
from rayledger_runtime.settings import Settings
from rayledger_storage import schema
from rayledger_storage.disk_space import DiskSpace, disk_space_at
from rayledger_storage.tables import metadata

T = TypeVar("T")

DATABASE_ERRORS = (SQLAlchemyError, sqlite3.Error, asyncpg.PostgresError, asyncpg.InterfaceError, OSError)
LOCK_WAIT_SECONDS = 10
URL_FORMS = "sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE, with any @ in the password written as %40"


class DiskFull(OSError):
    """The disk is full. Unlike other faults at the start, this one can pass without a change of settings."""


class Database:
    def __init__(self, url: URL) -> None:
        self._url = url
        self._is_sqlite = url.drivername == "sqlite"
        self._engine = _sqlite_engine(url) if self._is_sqlite else _postgresql_engine(url)
        self.file = Path(str(url.database)) if self._is_sqlite else None
        self.where = str(url.database) if self._is_sqlite else url.set(query={}).render_as_string(hide_password=True)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        """Applies the migrations. Raises UserError if the database is not there, or is not one to write to."""
        database = cls(_url_of(settings))
        try:
            await database._prepare()
            yield database
        finally:
            await database._engine.dispose()

    async def _prepare(self) -> None:
        try:
            if self._is_sqlite:
                _make_file(Path(self.where))
            await self.write(lambda connection: schema.upgrade(connection, self.where))
            # Only now, because it rewrites the header of what might have been someone else's file.
            if self._is_sqlite:
                _keep_private(Path(self.where))
                await asyncio.to_thread(_enable_wal, self.where)
        except (*DATABASE_ERRORS, ValueError, OverflowError) as error:
            if (space := self.disk_space()) and space.is_short:
                raise DiskFull(str(space)) from None
            remedy = "check --data-dir and --database-url" if self._is_sqlite else "start it, or correct --database-url"
            raise UserError(f"cannot use the database {self.where} ({self.explain(error)})", remedy) from None

    async def write(self, work: Callable[[Connection], T]) -> T:
        async with self._engine.begin() as connection:
            if self._is_sqlite:
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
            return await connection.run_sync(work)

    async def read(self, work: Callable[[Connection], T]) -> T:
        async with self._engine.connect() as connection:
            return await connection.run_sync(work)

    def disk_space(self) -> DiskSpace | None:
        """None for PostgreSQL, whose disk cannot be seen from here."""
        return disk_space_at(self.file) if self.file else None

    async def size(self) -> int:
        if self.file:
            return sum(part.stat().st_size for part in (self.file, Path(f"{self.file}-wal")) if part.exists())
        sizes = select(*(func.pg_total_relation_size(cast(name, REGCLASS)) for name in metadata.tables))
        return await self.read(lambda connection: sum(connection.execute(sizes).one()))

    async def release_free_pages(self) -> None:
        """Shrinks a SQLite file by its free pages. PostgreSQL's own vacuum makes its space reusable."""
        if self.file:
            await asyncio.to_thread(_shrink, self.file)

    def explain(self, error: BaseException) -> str:
        """The driver's message, without the statement or a password."""
        text = describe(getattr(error, "orig", None) or error)
        for password in (self._url.password, *self._url.normalized_query.get("password", ())):
            text = text.replace(password, "***") if password else text
        return text


def _make_file(file: Path) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not file.exists() or not file.stat().st_size:
        file.touch(0o600)
        # It can only be chosen before the first table.
        with closing(sqlite3.connect(file)) as new:
            new.execute("PRAGMA auto_vacuum = INCREMENTAL")


def _keep_private(file: Path) -> None:
    """SQLite gives the files that it makes beside a database the same mode."""
    for part in (file, Path(f"{file.resolve()}-wal"), Path(f"{file.resolve()}-shm")):
        # On a volume that is shared through its group, they may belong to another user.
        with suppress(FileNotFoundError, PermissionError):
            part.chmod(part.stat().st_mode & 0o700)


def _enable_wal(file: str) -> None:
    """SQLite does not wait for another writer here, as it does elsewhere, since it holds a read lock by then."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    with closing(sqlite3.connect(file)) as connection:
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


def _shrink(file: Path) -> None:
    with closing(sqlite3.connect(file, timeout=LOCK_WAIT_SECONDS)) as connection:
        connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")


def _url_of(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.folder / "ledger.db"))
    text = settings.database_url.get_secret_value()
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise UserError(f"--database-url must read {URL_FORMS}") from None
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=str(Path(str(url.database)).expanduser().absolute()))
    # After a second @, part of the password would be taken for the host, and be shown.
    if backend in ("postgres", "postgresql") and "@" not in f"{url.host}{url.database}":
        return url.set(drivername="postgresql")
    raise UserError(f"--database-url must read {URL_FORMS}")


def _sqlite_engine(url: URL) -> AsyncEngine:
    # The driver's own transactions leave out CREATE TABLE and reads, so `write` begins them instead.
    options = {"isolation_level": None, "timeout": LOCK_WAIT_SECONDS}
    engine = create_async_engine(url.set(drivername="sqlite+aiosqlite"), connect_args=options)

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: object) -> None:
        with closing(connection.cursor()) as cursor:
            cursor.execute("PRAGMA synchronous = FULL")
            cursor.execute("PRAGMA cache_size = -16000")
            cursor.execute(f"PRAGMA journal_size_limit = {4 << 20}")

    return engine


def _postgresql_engine(url: URL) -> AsyncEngine:
    async def connect() -> Any:
        # Given the URL itself, asyncpg honours libpq's options, such as sslmode.
        return await asyncpg.connect(url.render_as_string(hide_password=False), timeout=10, command_timeout=300)

    return create_async_engine("postgresql+asyncpg://", async_creator=connect, pool_pre_ping=True)
