"""Object stores for a broker: a directory, and MinIO on loopback."""

from collections.abc import Sequence
from pathlib import Path

from harness.brokers.addresses import loopback_addresses
from harness.process.server import Server

BUCKET = "bucket"
# With static keys, a client never asks a cloud's metadata service.
KEYS = {
    "AWS_ACCESS_KEY_ID": "the-key-id",
    "AWS_SECRET_ACCESS_KEY": "the-s3cret-key",
    "AWS_REGION": "us-east-1",
}
WITH_KEYS = ("env", *(f"{name}={value}" for name, value in KEYS.items()))


class Minio(Server):
    def __init__(self, directory: Path, wrapper: Sequence[object] = ()) -> None:
        super().__init__(directory)
        addresses = loopback_addresses()[1]
        self.address, self._console, self._wrapper = addresses.kafka, addresses.http, wrapper
        (self.data_dir / BUCKET).mkdir(parents=True)

    def launch(self) -> None:
        settings = {
            **{
                "ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
                "ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
            },
            **{"UPDATE": "off", "BROWSER": "off", "CI_CD": "1"},
        }
        command = [
            *(
                *self._wrapper,
                "env",
                *(f"MINIO_{name}={value}" for name, value in settings.items()),
            ),
            *("minio", "server", self.data_dir, "--certs-dir", self.data_dir.parent / "certs"),
            *("--address", self.address, "--console-address", self._console),
        ]
        self._launch(command, r"API: ")


class Store:
    """One cluster's prefix, in `server` if there is one."""

    def __init__(self, directory: Path, server: Minio | None = None) -> None:
        self.server = server
        self.path = server.data_dir / BUCKET / directory.name if server else directory
        self.url = f"s3://{BUCKET}/{directory.name}" if server else f"file://{directory}"
        self.endpoint = f"http://{server.address}" if server else None

    def settings(self) -> dict[str, object]:
        return {"remote.storage.url": self.url, "remote.storage.endpoint": self.endpoint or "auto"}

    def restore_flags(self) -> list[object]:
        return ["--from", self.url, *(["--endpoint", self.endpoint] if self.endpoint else [])]

    def objects(self) -> set[str]:
        return {it.name for it in self.path.glob("objects/*")}
