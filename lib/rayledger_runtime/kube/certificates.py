"""The TLS context for connecting to an API server or an OIDC issuer."""

import ssl
from tempfile import NamedTemporaryFile


def client_tls(authority: bytes, certificate_and_key: bytes = b"", *, verify: bool = True) -> ssl.SSLContext:
    """Trusts the given certificate authority or, if it is empty, the system's."""
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Python 3.13's strict mode refuses the certificates of many clusters, which kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # As in Go, a configured authority need not be a root certificate.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate_and_key:
        # Python loads a key only from a file.
        with NamedTemporaryFile(buffering=0) as file:
            file.write(certificate_and_key)
            tls.load_cert_chain(file.name, password="")
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
