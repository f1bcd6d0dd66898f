"""Makes the chart's Secrets in the cluster, so that no rendering of the chart holds anything random."""

import base64
import secrets
import string
from collections.abc import Callable, Sequence
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from rayledger_proto.base import Json
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube

PASSWORD_LETTERS = 40
CERTIFICATE_LIFE = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)
ATTEMPTS = 5

MissingKeys = Callable[[Json], dict[str, bytes]]
"""Given a Secret's data, what is to be added."""


def passwords(keys: Sequence[str]) -> MissingKeys:
    """Letters only: NATS parses a variable's value, and would take a leading digit for a number."""

    def make() -> bytes:
        return "".join(secrets.choice(string.ascii_letters) for _ in range(PASSWORD_LETTERS)).encode()

    return lambda data: {key: make() for key in keys if not data.get(key)}


def certificate(hosts: Sequence[str]) -> MissingKeys:
    return lambda data: {} if data.get("tls.crt") and data.get("tls.key") else _self_signed(hosts)


def _self_signed(hosts: Sequence[str]) -> dict[str, bytes]:
    """It is no authority, so whoever trusts it trusts it for these hosts alone."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "rayledger store")])
    signed = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now() - CLOCK_SKEW)
        .not_valid_after(now() + CERTIFICATE_LIFE)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {"tls.crt": signed, "ca.crt": signed, "tls.key": private}


async def complete(kube: Kube, namespace: str, name: str, missing: MissingKeys) -> list[str]:
    """Returns the keys that were added. Of two that race, one is refused and keeps what the other wrote."""
    for _ in range(ATTEMPTS):
        try:
            found = await kube.get("Secret", namespace, name)
            secret = found or {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}}
            data = secret.get("data") or {}
            if added := {key: base64.b64encode(value).decode() for key, value in missing(data).items()}:
                await (kube.replace if found else kube.create)(secret | {"data": data | added})
            return list(added)
        except ApiError as error:
            if error.status != 409:
                raise UserError(f"cannot make secret/{name} -n {namespace} ({error})") from None
    raise UserError(f"cannot make secret/{name} -n {namespace}, as something else keeps changing it")
