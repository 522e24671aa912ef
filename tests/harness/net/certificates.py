"""A CA of the test's own, made with `openssl` as the manual does it."""

import subprocess
from pathlib import Path

NAMES = "DNS:localhost," + ",".join(f"IP:127.0.0.{last}" for last in range(1, 5))
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2")


class CertificateAuthority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self.certificate, self._key = self._make("ca", f"/CN={directory.name}")

    def issue(self, name: str, subject: str = "/CN=broker") -> tuple[Path, Path]:
        """A certificate for every loopback address that the tests use, and its key."""
        signed = ("-CA", str(self.certificate), "-CAkey", str(self._key))
        return self._make(name, subject, *signed, "-addext", "basicConstraints=CA:FALSE")

    def _make(self, name: str, subject: str, *more: str) -> tuple[Path, Path]:
        certificate, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        command = ["openssl", "req", "-x509", *NEW_KEY, "-subj", subject, *more]
        command += ["-addext", f"subjectAltName={NAMES}", "-out", str(certificate)]
        subprocess.run([*command, "-keyout", str(key)], check=True, capture_output=True)
        return certificate, key

    def key(self) -> Path:
        return self._key
