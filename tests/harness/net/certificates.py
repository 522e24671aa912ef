"""A CA of the test's own, made with `openssl` as the manual does it."""

import ssl
import subprocess
from pathlib import Path

NAMES = "DNS:localhost," + ",".join(f"IP:127.0.0.{last}" for last in range(1, 5))
CA_CONFIG = "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n"
# DER: the field that says version 3.
VERSION_3 = bytes.fromhex("a003020102")


class CertificateAuthority:
    def __init__(self, directory: Path, curve: str = "P-256") -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory.absolute()
        self._new_key = ("-newkey", "ec", "-pkeyopt", f"ec_paramgen_curve:{curve}", "-nodes")
        self.certificate, self._key = self._make("ca", f"/CN={directory.name}", NAMES)

    def issue(
        self, name: str, subject: str = "/CN=broker", names: str = NAMES
    ) -> tuple[Path, Path]:
        """A certificate, by default for every loopback address that the tests use, and its key."""
        signed = ("-CA", self.certificate, "-CAkey", self._key)
        return self._make(name, subject, names, *signed, "-addext", "basicConstraints=CA:FALSE")

    def issue_version_1(self, name: str) -> tuple[Path, Path]:
        certificate, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        common = ("-subj", f"/CN={name}", "-keyout", key, "-out", certificate, "-days", 2)
        signed = ("-CA", self.certificate, "-CAkey", self._key, "-config", "/dev/null")
        # OpenSSL 3.2 needs this flag, and earlier ones lack it.
        flag = ["-x509v1"] if "-x509v1" in self._openssl("req", "-help") else []
        self._openssl("req", "-x509", *flag, *self._new_key, *common, *signed)
        assert VERSION_3 not in ssl.PEM_cert_to_DER_cert(certificate.read_text())[:16]
        return certificate, key

    def revoke(self, *certificates: Path) -> Path:
        """Returns the revocation list, which is always the same file."""
        (self._directory / "ca.cnf").write_text(CA_CONFIG)
        (self._directory / "index").touch()
        (self._directory / "number").write_text("01")
        ca = ("ca", "-config", "ca.cnf", "-cert", self.certificate, "-keyfile", self._key)
        for certificate in certificates:
            self._openssl(*ca, "-revoke", certificate)
        self._openssl(*ca, "-gencrl", "-crldays", 2, "-out", "ca.crl")
        return self._directory / "ca.crl"

    def _make(self, name: str, subject: str, names: str, *more: object) -> tuple[Path, Path]:
        certificate, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        files = ("-addext", f"subjectAltName={names}", "-out", certificate, "-keyout", key)
        self._openssl("req", "-x509", *self._new_key, "-days", 2, "-subj", subject, *more, *files)
        return certificate, key

    def _openssl(self, *words: object) -> str:
        command = ["openssl", *map(str, words)]
        return subprocess.check_output(
            command, cwd=self._directory, stderr=subprocess.STDOUT, text=True
        )

    def key(self) -> Path:
        return self._key
