from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.brokers.stores import KEYS, Minio, Store
from tiering.support import Nodes


@pytest.fixture(autouse=True)
def keys(monkeypatch: pytest.MonkeyPatch) -> None:
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def directory(tmp_path: Path) -> Store:
    return Store(tmp_path / "store")


@pytest.fixture
def s3(tmp_path: Path) -> Iterator[Store]:
    with Minio(tmp_path / "minio") as server:
        server.start()
        yield Store(tmp_path / "store", server)


@pytest.fixture(params=["directory", "s3"])
def store(request: pytest.FixtureRequest) -> Store:
    found: Store = request.getfixturevalue(request.param)
    return found


@pytest.fixture
def nodes(tmp_path: Path) -> Iterator[Nodes]:
    with ExitStack() as cleanup:
        yield Nodes(tmp_path, cleanup)
