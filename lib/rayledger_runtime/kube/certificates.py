"""TLS towards an API server or an OIDC issuer."""

import ssl
from tempfile import NamedTemporaryFile


def client_tls(authority: bytes, certificate_and_key: bytes = b"", *, verify: bool = True) -> ssl.SSLContext:
    """With no authority, the system's are trusted."""
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Python 3.13's strict mode refuses the certificates of many clusters, which kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # As in Go, an authority that is named need not be a root.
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
