"""The kubeconfig's `oidc` auth provider: renews an ID token, and saves the new tokens where kubectl will find them."""

import asyncio
import base64
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote_plus

import aiohttp
import orjson
import yaml
from tenacity import stop_after_attempt
from yarl import URL

from rayledger_runtime.errors import describe
from rayledger_runtime.kube.certificates import client_tls
from rayledger_runtime.kube.proxies import proxy_for
from rayledger_runtime.kubeconfig import document, embedded_or_file, encoded
from rayledger_runtime.retry import retrying

TIMEOUT_SECONDS = 30
EARLY_SECONDS = 10


def expiry(id_token: str) -> float:
    """When to stop using the token, in seconds since 1970. An unreadable token counts as expired."""
    with suppress(ValueError, LookupError, TypeError):
        return float(orjson.loads(base64.urlsafe_b64decode(id_token.split(".")[1] + "=="))["exp"]) - EARLY_SECONDS
    return 0


async def refresh(config: Mapping[str, str]) -> dict[str, str]:
    """Renews the tokens, and returns the entries of the provider's config that change. Raises ValueError."""
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if key not in config]:
        raise ValueError(f"the OIDC id-token is not valid, and there is no {missing[0]} to renew it with")
    issuer, client, secret = config["idp-issuer-url"], config["client-id"], config.get("client-secret", "")
    authority = config.get("idp-certificate-authority-data", ""), config.get("idp-certificate-authority", "")
    connector = aiohttp.TCPConnector(ssl=client_tls(embedded_or_file(*authority)))
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    basic = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    # Issuers differ in where they take the client's name and secret.
    variants: tuple[tuple[dict[str, str], dict[str, str]], ...] = (
        (form, {"Authorization": f"Basic {basic}"}),
        (form | {"client_id": client} | ({"client_secret": secret} if secret else {}), {}),
    )
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), aiohttp.ClientSession(connector=connector) as session:
            url = URL(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
            async with session.get(url, proxy=proxy_for(url), raise_for_status=True) as reply:
                url = URL(orjson.loads(await reply.read())["token_endpoint"])
            for data, headers in variants:
                post = session.post(url, data=data, headers=headers, proxy=proxy_for(url), allow_redirects=False)
                async with post as reply:
                    if reply.status == 200:
                        tokens = orjson.loads(await reply.read())
                        kept = tokens.get("refresh_token") or config["refresh-token"]
                        return {"id-token": str(tokens["id_token"]), "refresh-token": str(kept)}
            cause = f"HTTP {reply.status}; log in again"
    except KeyError as error:
        cause = f"its reply has no {error}"
    except (aiohttp.ClientError, OSError, ValueError, TypeError, AttributeError) as error:
        cause = describe(error)
    raise ValueError(f"the OIDC issuer {issuer} did not renew the id-token: {cause}")


@asynccontextmanager
async def one_process_at_a_time(file: Path) -> AsyncIterator[None]:
    """Services that share a kubeconfig would otherwise each spend its refresh token, which may work only once."""
    with ExitStack() as stack:
        with suppress(OSError):
            # Lock the folder, since saving replaces the file.
            folder = os.open(file.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            async with asyncio.timeout(2 * TIMEOUT_SECONDS):
                async for attempt in retrying(BlockingIOError, 0.1):
                    with attempt:
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


async def save(file: Path, user: str, spent: str, tokens: Mapping[str, str]) -> None:
    """Changes the user only if it still has the `spent` refresh token. Raises OSError."""
    # kubectl creates this lock file while it writes.
    lock = Path(f"{file}.lock")
    async for attempt in retrying(FileExistsError, 0.1, stop=stop_after_attempt(21)):
        with attempt:
            lock.touch(exist_ok=False)
    try:
        with suppress(LookupError, TypeError, yaml.YAMLError):
            whole = document(file)
            config = {each["name"]: each for each in whole["users"]}[user]["user"]["auth-provider"]["config"]
            if config["refresh-token"] == spent:
                config.update(tokens)
                _replace(file.resolve(), encoded(whole))
    finally:
        lock.unlink(missing_ok=True)


def _replace(file: Path, content: bytes) -> None:
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as new:
        try:
            new.write(content)
            new.flush()
            os.fsync(new.fileno())
            shutil.copymode(file, new.name)
            if (owner := file.stat()).st_uid != os.geteuid():
                os.chown(new.name, owner.st_uid, owner.st_gid)
            Path(new.name).replace(file)
        finally:
            Path(new.name).unlink(missing_ok=True)
