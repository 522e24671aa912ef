"""Other people's clients and tools, over TLS and SASL."""

import json
import os
import re
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import Consumer, Producer
from kafka import KafkaConsumer, KafkaProducer

from conftest import CLUSTER, Brokers
from drivers.java import Java
from drivers.program import FRANZ_GO
from harness.brokers.addresses import loopback_addresses
from harness.brokers.cluster import Cluster, ringmill_cluster
from harness.brokers.ringmill import Ringmill
from harness.net.certificates import CertificateAuthority
from harness.net.namespace import private_network
from harness.net.sockets import connect, split_address
from harness.paths import ROOT, broker_binary
from harness.process.command import map_str
from harness.process.jvm import properties
from harness.process.loadgen import read_result
from harness.process.server import Command
from harness.wait import TIMEOUT_S, wait_for

BINARY = broker_binary()
PASSWORD = "pass-w0rd"
# More than one TLS record, and more than one piece of a write.
VALUE = b"0123456789" * 30_000


def run(*command: object, given: str = "") -> subprocess.CompletedProcess[str]:
    env = os.environ | {"RINGMILL_PASSWORD": PASSWORD}
    return subprocess.run(
        map_str(command), input=given, capture_output=True, text=True, timeout=TIMEOUT_S, env=env
    )


def output(*command: object, given: str = "") -> str:
    ended = run(*command, given=given)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.fixture
def ca(tmp_path: Path) -> CertificateAuthority:
    return CertificateAuthority(tmp_path / "ca")


def tls_flags(ca: CertificateAuthority, name: str = "broker") -> list[object]:
    certificate, key = ca.issue(name)
    return ["--tls-cert", certificate, "--tls-key", key]


def admin_flags(directory: Path) -> list[object]:
    (directory / "password").write_text(PASSWORD)
    return ["--auth=sasl", "--admin-user=admin", "--admin-password-file", directory / "password"]


@dataclass
class SecuredBroker:
    broker: Ringmill
    ca: Path

    def flags(self, user: str) -> list[object]:
        return ["-b", self.broker.address, "--tls-ca", self.ca, "--user", user]

    def for_java(self, user: str, mechanism: str) -> list[str]:
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        login = f'{module} required username="{user}" password="{PASSWORD}";'
        file = self.ca.with_name(f"{user}.properties")
        settings = {
            **{"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism},
            **{"ssl.truststore.type": "PEM", "ssl.truststore.location": self.ca},
            "sasl.jaas.config": f"org.apache.kafka.common.security.{login}",
        }
        file.write_text(properties(settings))
        return ["--bootstrap-server", self.broker.address, "--command-config", str(file)]

    def for_librdkafka(self, mechanism: str) -> dict[str, str]:
        return {
            **{"bootstrap.servers": self.broker.address, "ssl.ca.location": str(self.ca)},
            **{"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism},
            **{"sasl.username": "ann", "sasl.password": PASSWORD},
        }


@pytest.fixture
def secured(brokers: Brokers, ca: CertificateAuthority, tmp_path: Path) -> Iterator[SecuredBroker]:
    broker = brokers.start(*tls_flags(ca), *admin_flags(tmp_path))
    yield SecuredBroker(broker, ca.certificate)
    assert PASSWORD not in broker.log_path.read_text()


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"])
def test_every_client_writes_and_reads(secured: SecuredBroker, java: Java, mechanism: str) -> None:
    admin, address = secured.flags("admin"), secured.broker.address
    output(BINARY, "topic", "create", "t", *admin)
    output(BINARY, "user", "set", "ann", *admin, given=PASSWORD)
    output(BINARY, "acl", "add", "ann", "read,write", "--topic", "t", "--group", "*", *admin)

    settings = secured.for_librdkafka(mechanism)
    producer = Producer({**settings, "enable.idempotence": True})
    producer.produce("t", VALUE)
    assert producer.flush(TIMEOUT_S) == 0
    with closing(
        Consumer({**settings, "group.id": "g", "auto.offset.reset": "earliest"})
    ) as reader:
        reader.subscribe(["t"])
        message = reader.poll(TIMEOUT_S)
        assert message
        assert message.value() == VALUE

    # On Debian's librdkafka, whose SCRAM is not quite the standard's.
    kcat = ["kcat", "-t", "t", *(f"-X{key}={value}" for key, value in settings.items())]
    output(*kcat, "-P", given="kcat")
    assert output(*kcat, "-Ceqo", 1) == "kcat\n"

    python = {
        **{"bootstrap_servers": address, "ssl_cafile": str(secured.ca)},
        **{"security_protocol": "SASL_SSL", "sasl_mechanism": mechanism},
        **{"sasl_plain_username": "ann", "sasl_plain_password": PASSWORD},
    }
    with closing(KafkaProducer(**python)) as writer:
        assert writer.send("t", b"python").get(TIMEOUT_S).offset == 2
    with closing(KafkaConsumer("t", auto_offset_reset="earliest", **python)) as records:
        assert next(records).value == VALUE

    login = {"ca": str(secured.ca), "mechanism": mechanism, "user": "ann", "password": PASSWORD}
    asked = {"address": address, "topic": "t", "codec": "none", "partitions": 1, "login": login}
    assert output(*FRANZ_GO, "produce", given=json.dumps(asked | {"records": [{}]})) == "[3]\n"
    assert len(json.loads(output(*FRANZ_GO, "consume", given=json.dumps(asked)))) == 4

    ann = [*secured.for_java("ann", mechanism), "--topic", "t"]
    assert java.run_tool("ConsoleProducer", ann, "java\n")[1] == 0
    reading = [*ann, "--from-beginning", "--max-messages", "5"]
    assert "kcat\npython\nnull\njava\n" in java.run_tool("consumer.ConsoleConsumer", reading)[0]

    ours = [*secured.flags("ann"), "--sasl-mechanism", mechanism]
    output(BINARY, "produce", "t", *ours, given="ours")
    everything = output(BINARY, "consume", "t", "--exit", *ours)
    assert everything == f"{VALUE.decode()}\nkcat\npython\n\njava\nours\n"


def test_a_connection_moves_to_its_partitions_shard_with_its_tls_and_login(
    brokers: Brokers, ca: CertificateAuthority, tmp_path: Path
) -> None:
    eager = ("--set", "shard.balance.interval.ms=20", "--set", "super.users=User:ann")
    broker = brokers.start(*tls_flags(ca), *admin_flags(tmp_path), *eager)
    secured = SecuredBroker(broker, ca.certificate)
    errors: list[object] = []
    output(BINARY, "topic", "create", "t", "-p", 2, *secured.flags("admin"))
    output(BINARY, "user", "set", "ann", *secured.flags("admin"), given=PASSWORD)
    settings = secured.for_librdkafka("SCRAM-SHA-256")
    single = {"batch.num.messages": 1, "retries": 0, "socket.nagle.disable": True}
    producer = Producer({**settings, **single, "error_cb": errors.append})

    def write(partition: int) -> None:
        for _ in range(300):
            producer.produce("t", b"x", partition=partition, on_delivery=note)
        assert producer.flush(TIMEOUT_S) == 0

    def note(error: object, _: object) -> None:
        errors.extend([error] if error else [])

    def has_moved() -> bool:
        write(0)
        write(1)
        curl = ("curl", "-s", "--cacert", ca.certificate, "-u", f"admin:{PASSWORD}")
        page = output(*curl, f"https://{broker.http_address}/metrics")
        return bool(re.search(r"(?m)^ringmill_connections_moved_total\S* [1-9]", page))

    wait_for("the connection to move", has_moved)
    write(0)
    assert errors == []


def test_kafkas_tools_manage_users_acls_and_quotas(secured: SecuredBroker, java: Java) -> None:
    def tool(name: str, words: str, user: str = "admin") -> str:
        printed, status = java.run_tool(
            name, [*secured.for_java(user, "SCRAM-SHA-512"), *words.split()]
        )
        return printed if status == 0 else f"failed: {printed}"

    ann = "--entity-type users --entity-name ann"
    credential = f"SCRAM-SHA-512=[iterations=8192,password={PASSWORD}]"
    assert "Completed" in tool("ConfigCommand", f"{ann} --alter --add-config {credential}")
    assert "Completed" in tool(
        "ConfigCommand", f"{ann} --alter --add-config producer_byte_rate=5000"
    )
    each_client = "--entity-type clients --entity-default"
    tool("ConfigCommand", f"{each_client} --alter --add-config consumer_byte_rate=7000")
    described = tool("ConfigCommand", "--entity-type users --describe")
    assert "'ann' are producer_byte_rate=5000.0" in described
    assert "'ann' are SCRAM-SHA-512=iterations=8192" in described
    assert "consumer_byte_rate=7000.0" in tool("ConfigCommand", f"{each_client} --describe")

    assert "authorization failed" in tool("TopicCommand", "--create --topic app-1", "ann")
    rule = "--allow-principal User:ann --producer --topic app- --resource-pattern-type prefixed"
    tool("AclCommand", f"--add {rule}")
    assert "Created" in tool("TopicCommand", "--create --topic app-1", "ann")
    listed = tool("AclCommand", "--list --topic app-1 --resource-pattern-type match")
    assert sorted(re.findall(r"operation=(\w+)", listed)) == ["CREATE", "DESCRIBE", "WRITE"]
    tool("AclCommand", f"--remove --force {rule}")
    assert "operation" not in tool("AclCommand", "--list")

    tool("ConfigCommand", f"{ann} --alter --delete-config producer_byte_rate")
    tool("ConfigCommand", f"{ann} --alter --delete-config SCRAM-SHA-512")
    assert "ann" not in tool("ConfigCommand", "--entity-type users --describe")
    assert "Authentication failed" in tool("TopicCommand", "--list", "ann")


def test_a_certificate_names_a_user(
    brokers: Brokers, ca: CertificateAuthority, tmp_path: Path
) -> None:
    flags = ["--tls-client-ca", ca.certificate, "--set=listeners=SSL://127.0.0.1:0"]
    broker = brokers.start(*tls_flags(ca), *admin_flags(tmp_path), *flags)
    [by_certificate] = re.findall(r"name=SSL address=(\S+)", broker.log_path.read_text())
    trusting = ["--tls-ca", ca.certificate]
    own = tls_flags(ca, "own")
    admin = ["-b", broker.address, *trusting, "--user", "admin"]
    assert "certificate is needed" in run(BINARY, "topic", "list", *admin).stderr

    certificate, key = ca.issue("app", "/O=Shop, Inc/CN=app")
    app = ["-b", by_certificate, *trusting, "--tls-cert", certificate, "--tls-key", key]
    assert "no ACL allows it" in run(BINARY, "topic", "create", "t", *app).stderr
    output(BINARY, "acl", "add", r"CN=app,O=Shop\, Inc", "create", "--cluster", *admin, *own)
    output(BINARY, "topic", "create", "t", *app)
    forged = tls_flags(CertificateAuthority(tmp_path / "other"))
    assert (
        "securely" in run(BINARY, "topic", "list", "-b", by_certificate, *trusting, *forged).stderr
    )

    curl = ["curl", "-s", "--cacert", ca.certificate, "-u", f"admin:{PASSWORD}"]
    url = f"https://{broker.http_address}"
    assert "ready" in output(*curl[:-2], f"{url}/health/ready")
    assert "certificate is needed" in output(*curl, f"{url}/topics")
    assert '"t"' in output(*curl, "--cert", certificate, "--key", key, f"{url}/topics")


def test_certificates_are_replaced_without_a_restart(
    brokers: Brokers, ca: CertificateAuthority
) -> None:
    broker = brokers.start(*tls_flags(ca))
    host, _ = split_address(broker.address)
    context = ssl.create_default_context(cafile=ca.certificate)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def connect_tls() -> ssl.SSLSocket:
        plain = connect(broker.address, TIMEOUT_S)
        return context.wrap_socket(plain, server_hostname=host)

    def shows(name: str) -> bool:
        with connect_tls() as connection:
            return name in str(connection.getpeercert())

    with connect_tls() as old:
        _, key = ca.issue("broker", "/CN=renewed")
        wait_for("the new certificate", lambda: shows("renewed"), interval=0.2)
        key.write_bytes(ca.key().read_bytes())
        wait_for("a warning", lambda: "is not the key of the first" in broker.log_tail())
        assert shows("renewed")
        old.sendall(b"PRODUCE t 0 k v\n")
        assert old.recv(100) == b"OK 0\n"


def test_mistakes_are_named(brokers: Brokers, ca: CertificateAuthority, tmp_path: Path) -> None:
    # Signed by itself, and saved on Windows.
    for file in (ca.certificate, ca.key()):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n"))
    broker = brokers.start("--tls-cert", ca.certificate, "--tls-key", ca.key())
    listing = [BINARY, "topic", "list", "-b", broker.address]
    output(*listing, "--tls-ca", ca.certificate)
    assert "does it need --tls?" in run(*listing).stderr
    wait_for("the broker to log it", lambda: "does not speak TLS" in broker.log_tail())
    other = CertificateAuthority(tmp_path / "other").certificate
    assert "invalid peer certificate" in run(*listing, "--tls-ca", other).stderr
    assert "holds no whole certificate" in run(*listing, "--tls-ca", ca.key()).stderr


def test_a_certificate_that_is_trusted_by_itself_expires(
    brokers: Brokers, ca: CertificateAuthority
) -> None:
    output(
        "openssl",
        "x509",
        "-in",
        ca.certificate,
        "-key",
        ca.key(),
        "-days",
        0,
        "-out",
        ca.certificate.with_name("old"),
    )
    old = ca.certificate.with_name("old")
    broker = brokers.start("--tls-cert", old, "--tls-key", ca.key())
    listing = [BINARY, "topic", "list", "-b", broker.address, "--tls-ca", old]
    wait_for("a refusal", lambda: "Expired" in run(*listing).stderr)


def test_an_endless_handshake_is_cut_short(brokers: Brokers, ca: CertificateAuthority) -> None:
    broker = brokers.start(*tls_flags(ca))
    hello = b"\x01\x00\xff\x00" + bytes(20_000)
    pieces = (hello[at : at + 1000] for at in range(0, 20_000, 1000))
    with connect(broker.address, TIMEOUT_S) as connection:
        connection.sendall(b"".join(b"\x16\x03\x01\x03\xe8" + piece for piece in pieces))
        wait_for("the broker to log it", lambda: "over 16 KiB" in broker.log_tail())


def test_a_cluster_replicates_over_tls_under_load(ca: CertificateAuthority, tmp_path: Path) -> None:
    flags = [*admin_flags(tmp_path), "--set", f"tls.cluster.ca={ca.certificate}"]
    settings = CLUSTER | {"shards": 2, "memory": "128MiB"}
    with ringmill_cluster(
        BINARY,
        tmp_path,
        loopback_addresses(),
        settings,
        lambda at: [*flags, *tls_flags(ca, str(at))],
    ) as cluster:
        cluster.start()
        admin = ["-b", cluster.address, "--tls-ca", ca.certificate, "--user", "admin"]
        load = ["--replicas=3", "--record-size=200KiB", "--rate=100", "--warmup=0", "--duration=2s"]
        metrics = ["--broker-metrics", cluster.nodes[1].http_address]  # type: ignore[attr-defined]
        output(BINARY.with_name("loadgen"), "run", *admin, *load, *metrics, "--out", tmp_path)
    result = read_result(tmp_path)
    assert result["consumed"] >= result["acked"] > 0


def test_tls_and_a_secret_come_between_nodes_one_node_at_a_time(
    ca: CertificateAuthority, tmp_path: Path
) -> None:
    (tmp_path / "secret").write_text(PASSWORD)
    addresses, flags = loopback_addresses(), {at: tls_flags(ca, str(at)) for at in (1, 2, 3)}
    usual = CLUSTER | {"shards": 1, "memory": "128MiB", "tls.cluster.ca": ca.certificate}
    secret = {"cluster.secret.file": tmp_path / "secret"}
    steps: list[dict[str, Any]] = [
        {"cluster.tls": "off"},
        {"cluster.tls": "optional"},
        secret | {"cluster.secret.fallback.file": "none"},
        secret,
    ]
    first, *later = [
        ringmill_cluster(BINARY, tmp_path, addresses, usual | it, flags.__getitem__) for it in steps
    ]
    nodes, admin = dict(first.nodes), ["-b", addresses[1].kafka, "--tls-ca", ca.certificate]

    def is_healthy() -> bool:
        return bool(json.loads(output(BINARY, "cluster", "status", "--json", *admin))["healthy"])

    with Cluster(nodes) as cluster:
        cluster.start()
        output(BINARY, "topic", "create", "t", "-p", 3, "-r", 3, *admin)
        for step in later:
            for at, node in step.nodes.items():
                nodes[at].stop()
                nodes[at] = node
                cluster.start(at)
                wait_for("every replica to be in sync", is_healthy, interval=0.1)


def test_the_manuals_commands(tmp_path: Path) -> None:
    first, second, *_ = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/security.md").read_text())
    with private_network(tmp_path) as inside:
        path = f"PATH={BINARY.parent}:{os.environ['PATH']}"
        shell = [*inside, path, "bash", "-euo", "pipefail", "-c"]
        first = first.replace("ringmill serve", "exec ringmill serve")
        with Command(tmp_path / "log", [*shell, first], "ready kafka=") as broker:
            broker.start()
            assert "hello" in output(*shell, second)
