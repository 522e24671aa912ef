"""An OAuth issuer on loopback, which publishes its keys and gives out tokens."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

AUDIENCE = "brokers"


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _openssl(*words: object, given: bytes = b"") -> bytes:
    return subprocess.check_output(["openssl", *map(str, words)], input=given)


class Issuer:
    """Its token endpoint answers anyone with a token for ann."""

    def __init__(self, directory: Path) -> None:
        self.lifetime_s = 600
        self.tokens_given = 0
        self.is_down = False
        self._directory, self._key_number = directory, 0
        self.rotate()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self._reply({"keys": [{"kty": "unknown"}, issuer._public_key()]})

            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                issuer.tokens_given += 1
                self._reply({"access_token": issuer.token()})

            def _reply(self, body: object) -> None:
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def rotate(self) -> None:
        """Replaces the only key."""
        key = self._directory / f"issuer-{self._key_number + 1}.key"
        _openssl("genrsa", "-out", key, 2048)
        self._key, self._key_number = key, self._key_number + 1

    def _public_key(self) -> dict[str, str]:
        modulus = _openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().split("=")[1]
        numbers = {"n": encode(bytes.fromhex(modulus)), "e": "AQAB"}
        return {"kty": "RSA", "kid": str(self._key_number), **numbers}

    def token(self, **changes: object) -> str:
        """A claim that is changed to `None` is left out."""
        now = int(time.time())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "iat": now}
        claims = usual | {"exp": now + self.lifetime_s} | changes
        parts = (
            {"alg": "RS256", "kid": str(self._key_number)},
            {name: value for name, value in claims.items() if value is not None},
        )
        signed = ".".join(encode(json.dumps(part).encode()) for part in parts)
        signature = _openssl("dgst", "-sha256", "-sign", self._key, given=signed.encode())
        return f"{signed}.{encode(signature)}"
