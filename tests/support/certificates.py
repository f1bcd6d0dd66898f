"""A throwaway certificate authority, and a server's certificate from it."""

import subprocess
from pathlib import Path
from typing import NamedTuple

NEW_KEY = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]


class Certificates(NamedTuple):
    authority: Path
    certificate: Path
    key: Path

    def secret(self, name):
        files = {"ca.crt": self.authority, "tls.crt": self.certificate, "tls.key": self.key}
        data = {key: file.read_text() for key, file in files.items()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def certificates(folder, *names):
    """`names` are as openssl takes them: "IP:127.0.0.1", "DNS:localhost"."""
    folder.mkdir(exist_ok=True)
    authority = ["-subj", "/CN=test-ca", "-keyout", "ca.key", "-out", "ca.crt", "-addext", "keyUsage=keyCertSign"]
    server = ["-subj", "/CN=server", "-keyout", "tls.key", "-out", "tls.crt", "-CA", "ca.crt", "-CAkey", "ca.key"]
    server += ["-addext", f"subjectAltName={','.join(names)}", "-addext", "basicConstraints=CA:FALSE"]
    for arguments in (authority, server):
        subprocess.run([*NEW_KEY, *arguments], cwd=folder, check=True, capture_output=True)
    return Certificates(folder / "ca.crt", folder / "tls.crt", folder / "tls.key")
