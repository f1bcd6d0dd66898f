"""Finding the cluster and the credentials for it, as kubectl does."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import kube_config, load_incluster_config, load_kube_config

from rayledger_runtime.errors import UserError, describe


@dataclass(frozen=True)
class Credentials:
    configuration: Configuration
    tls: ssl.SSLContext
    in_cluster: bool
    proxy: str | None

    async def headers(self) -> dict[str, str]:
        # Goes through the library's hook, which rereads a pod's rotating token.
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}


async def load(context: str | None) -> Credentials:
    files = os.environ.get("KUBECONFIG") or str(Path("~/.kube/config").expanduser())
    found = any(Path(file).expanduser().is_file() for file in files.split(os.pathsep) if file)
    in_cluster = not found and context is None and "KUBERNETES_SERVICE_HOST" in os.environ
    if not found and not in_cluster:
        raise UserError(f"no Kubernetes cluster is configured ({files} does not exist); set KUBECONFIG to a kubeconfig")
    configuration = Configuration()
    try:
        if in_cluster:
            load_incluster_config(client_configuration=configuration)
        else:
            await load_kube_config(files, context, configuration, persist_config=False)
        return Credentials(configuration, _tls(configuration), in_cluster, _proxy(configuration))
    except Exception as error:
        # A YAML error quotes the file, which holds keys.
        cause = "it is not valid YAML" if hasattr(error, "problem_mark") else describe(error)
        raise UserError(f"cannot use the kubeconfig {files} ({cause}); check KUBECONFIG and --context") from None
    finally:
        # The library copies embedded keys to temporary files, which a killed process would leave behind.
        kube_config._cleanup_temp_files()


def _proxy(configuration: Configuration) -> str | None:
    """Looked up once. aiohttp's `trust_env` would read the environment, in a thread, for every request."""
    server = urlsplit(str(configuration.host))
    from_environment = None if proxy_bypass(server.hostname or "") else getproxies().get(server.scheme)
    return configuration.proxy or from_environment


def _tls(configuration: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13's strict mode refuses the certificates of many clusters, which kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
