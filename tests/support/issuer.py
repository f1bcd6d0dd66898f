"""A stand-in for cert-manager: it serves self-signed and CA Issuers, with real keys and certificates.

    dev/cluster exec .venv/bin/python -m tests.support.issuer [NAMESPACE…]

It installs cert-manager's CRDs, and serves all namespaces if none is named. Like cert-manager, it issues again when a
Certificate's spec changes, its Secret goes or its renewal is due, each time with a new key, and it leaves Secrets
without an owner. Unlike it, it polls, has no webhook and makes no CertificateRequests.
"""

import base64
import ipaddress
import sys
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rayledger_core.kube.durations import parse_duration
from rayledger_core.kube.timestamps import format_time
from tests.support.add_on_crds import install_crds
from tests.support.kube import Kube, condition, name_of
from tests.support.process import Process
from tests.support.programs import CHECKOUT

SERVING = "the stand-in issuer is serving"
POLL_SECONDS = 0.5
_SECRET_LABEL = "controller.cert-manager.io/fao"
_PEM = serialization.Encoding.PEM
_EXTENDED_USAGES = {"server auth": ExtendedKeyUsageOID.SERVER_AUTH, "client auth": ExtendedKeyUsageOID.CLIENT_AUTH}


class StandInIssuer(Process):
    """Start it before an operator."""

    def __init__(self, folder, *namespaces):
        install_crds("cert-manager")
        super().__init__([sys.executable, "-m", __name__, *namespaces], folder / "issuer.log", cwd=CHECKOUT)

    def is_ready(self):
        return SERVING in self.log()


def issue(spec, signer, now):
    """The data of a Certificate's Secret. `signer` is that of the CA's, or None to sign with the new key."""
    key = rsa.generate_private_key(65537, spec.get("privateKey", {}).get("size", 2048))
    is_ca, usages = spec.get("isCA", False), spec.get("usages", ["digital signature", "key encipherment"])
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, spec["commonName"])] if "commonName" in spec else [])
    authority = x509.load_pem_x509_certificate(signer["tls.crt"]) if signer else None
    duration = parse_duration(spec.get("duration", "2160h"))
    builder = x509.CertificateBuilder(
        issuer_name=authority.subject if authority else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now).not_valid_after(now + duration)
    builder = builder.add_extension(x509.BasicConstraints(is_ca, None), critical=True)
    builder = builder.add_extension(_key_usage(usages, is_ca), critical=True)
    if is_ca:
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    if authority:
        identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key())
        builder = builder.add_extension(identifier, critical=False)
    if extended := [_EXTENDED_USAGES[each] for each in usages if each in _EXTENDED_USAGES]:
        builder = builder.add_extension(x509.ExtendedKeyUsage(extended), critical=False)
    if alternatives := _alternative_names(spec):
        builder = builder.add_extension(x509.SubjectAlternativeName(alternatives), critical=not subject.rdns)
    signing_key = key
    if signer:
        signing_key = serialization.load_pem_private_key(signer["tls.key"], None, unsafe_skip_rsa_key_validation=True)
    pem = builder.sign(signing_key, hashes.SHA256()).public_bytes(_PEM)
    private = key.private_bytes(_PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return {"tls.crt": pem, "tls.key": private, "ca.crt": signer["ca.crt"] if signer else pem}


def _alternative_names(spec):
    addresses = (x509.IPAddress(ipaddress.ip_address(each)) for each in spec.get("ipAddresses", ()))
    return [*map(x509.DNSName, spec.get("dnsNames", ())), *addresses]


def _key_usage(usages, is_ca):
    return x509.KeyUsage(
        digital_signature="digital signature" in usages,
        key_encipherment="key encipherment" in usages,
        key_cert_sign=is_ca,
        crl_sign="crl sign" in usages,
        **dict.fromkeys(("content_commitment", "data_encipherment", "key_agreement"), False),
        **dict.fromkeys(("encipher_only", "decipher_only"), False),
    )


def _serve(namespace):
    """One pass over a namespace, or with an empty name, over all."""
    if not (certificates := _listed("/apis/cert-manager.io/v1", namespace, "certificates")):
        return
    issuers = _listed("/apis/cert-manager.io/v1", namespace, "issuers")
    stored = _listed("/api/v1", namespace, "secrets", labelSelector=_SECRET_LABEL)
    secrets = {place: {k: base64.b64decode(v) for k, v in each["data"].items()} for place, each in stored.items()}
    for reconcile, objects in ((_reconcile_certificate, certificates), (_reconcile_issuer, issuers)):
        for (home, name), obj in sorted(objects.items()):
            try:
                reconcile(Kube(home), obj, issuers, secrets)
            except OSError as error:
                print(f"{home}/{name}: {error}", flush=True)


def _listed(api, namespace, plural, **query):
    path = f"{api}/namespaces/{namespace}/{plural}" if namespace else f"{api}/{plural}"
    items = Kube(namespace).request("GET", path, **query).json()["items"]
    return {(each["metadata"]["namespace"], name_of(each)): each for each in items}


def _reconcile_issuer(kube, issuer, _, secrets):
    name = issuer["spec"].get("ca", {}).get("secretName")
    if name is None:
        ready = (True, "IsReady", "")
    elif (kube.namespace, name) in secrets:
        ready = (True, "KeyPairVerified", "Signing CA verified")
    else:
        ready = (False, "ErrGetKeyPair", f'Error getting keypair for CA issuer: secrets "{name}" not found')
    _write_status(kube, issuer, {"Ready": ready})


def _reconcile_certificate(kube, certificate, issuers, secrets):
    spec, now = certificate["spec"], datetime.now(UTC).replace(microsecond=0)
    place, revision = (kube.namespace, spec["secretName"]), certificate.get("status", {}).get("revision")
    if why := _why_issue(spec, secrets.get(place), now):
        issuer = issuers.get((kube.namespace, spec["issuerRef"]["name"]), {}).get("spec", {})
        signer = secrets.get((kube.namespace, issuer.get("ca", {}).get("secretName")))
        if not (signer or "selfSigned" in issuer):
            conditions = {"Ready": (False, *why), "Issuing": (True, *why)}
            _write_status(kube, certificate, conditions, **_dates(spec, secrets.get(place)))
            return
        secrets[place] = issue(spec, signer, now)
        kube.apply(_secret(certificate, secrets[place]))
        revision = (revision or 0) + 1
        print(f"issued {kube.namespace}/{name_of(certificate)} for {spec.get('ipAddresses', [])}", flush=True)
    ready = (True, "Ready", "Certificate is up to date and has not expired")
    _write_status(kube, certificate, {"Ready": ready}, revision=revision, **_dates(spec, secrets[place]))


def _why_issue(spec, data, now):
    if data is None:
        return "DoesNotExist", "Issuing certificate as Secret does not exist"
    extensions = (each.value for each in x509.load_pem_x509_certificate(data["tls.crt"]).extensions)
    listed = next((each for each in extensions if isinstance(each, x509.SubjectAlternativeName)), ())
    if set(listed) != set(_alternative_names(spec)):
        return "RequestChanged", "Fields on existing CertificateRequest resource not up to date: [spec.ipAddresses]"
    if format_time(now) >= (due := _dates(spec, data)["renewalTime"]):
        return "Renewing", f"Renewing certificate as renewal was scheduled at {due}"
    return None


def _dates(spec, data):
    if data is None:
        return dict.fromkeys(("notBefore", "notAfter", "renewalTime"))
    issued = x509.load_pem_x509_certificate(data["tls.crt"])
    start, end = issued.not_valid_before_utc, issued.not_valid_after_utc
    early = parse_duration(spec.get("renewBefore", "0s"))
    early = early if timedelta() < early < end - start else (end - start) / 3
    return {"notBefore": format_time(start), "notAfter": format_time(end), "renewalTime": format_time(end - early)}


def _secret(certificate, data):
    spec = certificate["spec"]
    annotations = {"certificate-name": name_of(certificate), "issuer-name": spec["issuerRef"]["name"]}
    annotations = {f"cert-manager.io/{key}": value for key, value in annotations.items()}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": spec["secretName"], "labels": {_SECRET_LABEL: "true"}, "annotations": annotations},
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def _write_status(kube, obj, conditions, **fields):
    status, written = obj.get("status", {}), []
    for kind, (holds, reason, message) in conditions.items():
        before = condition(obj, kind)
        changed = before["lastTransitionTime"] if before.get("status") == str(holds) else format_time(datetime.now(UTC))
        entry = {"type": kind, "status": str(holds), "reason": reason, "message": message}
        written.append(entry | {"lastTransitionTime": changed, "observedGeneration": obj["metadata"]["generation"]})
    wanted = {"conditions": written, **fields}
    if any(status.get(key) != value for key, value in wanted.items()):
        kube.patch(obj["kind"], name_of(obj), {"status": wanted}, "status")


def main(namespaces):
    install_crds("cert-manager")
    print(SERVING, *namespaces or ["all namespaces"], flush=True)
    while True:
        for namespace in namespaces or [""]:
            try:
                _serve(namespace)
            except OSError as error:
                print(error, flush=True)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1:])
