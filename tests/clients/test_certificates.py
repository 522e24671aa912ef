"""Certificates as Kafka's users have them: their keys, versions, subjects and revocations."""

import re
import subprocess
from pathlib import Path

import pytest
from confluent_kafka import Producer
from test_security import BINARY, admin_flags, output, run, tls_flags

from conftest import Brokers
from drivers.java import Java
from harness.brokers.ringmill import Ringmill
from harness.net.certificates import CertificateAuthority
from harness.process.jvm import properties
from harness.wait import TIMEOUT_S, wait_for


@pytest.fixture
def ca(tmp_path: Path) -> CertificateAuthority:
    return CertificateAuthority(tmp_path / "ca")


class ByCertificate:
    """A broker with ACLs, and a listener whose clients are known by their certificates."""

    def __init__(self, brokers: Brokers, ca: CertificateAuthority, *settings: str) -> None:
        flags = [*tls_flags(ca), *admin_flags(ca.certificate.parent)]
        own = ("listeners=SSL://127.0.0.1:0", "tls.client.cert=optional", *settings)
        self.broker: Ringmill = brokers.start(
            *flags, "--tls-client-ca", ca.certificate, *(f"--set={it}" for it in own)
        )
        [self._address] = re.findall(r"name=SSL address=(\S+)", self.broker.log_path.read_text())
        self._trusting = ["--tls-ca", ca.certificate]

    def administer(self, *words: object) -> None:
        output(BINARY, *words, "-b", self.broker.address, *self._trusting, "--user", "admin")

    def create(self, topic: str, client: tuple[Path, Path]) -> subprocess.CompletedProcess[str]:
        identity = ["--tls-cert", client[0], "--tls-key", client[1]]
        return run(
            BINARY, "topic", "create", topic, "-b", self._address, *self._trusting, *identity
        )


def test_a_deny_applies_in_javas_spelling_and_in_others(
    brokers: Brokers, ca: CertificateAuthority
) -> None:
    client = ca.issue("app", "/CN=a=b/serialNumber=12/emailAddress=b@example.org")
    it = ByCertificate(brokers, ca)
    it.administer("acl", "add", "*", "create", "--topic", "*")
    java = r"1.2.840.113549.1.9.1=#160d62406578616d706c652e6f7267,2.5.4.5=#13023132,CN=a\=b"
    for topic, user in (("java", java), ("other", "EMAIL=b@example.org,SERIALNUMBER=12,CN=a=b")):
        it.administer("acl", "add", user, "create", "--topic", topic, "--deny")
        assert "no ACL allows it" in it.create(topic, client).stderr
    assert it.create("allowed", client).returncode == 0


def test_rules_map_subjects_to_users(brokers: Brokers, ca: CertificateAuthority) -> None:
    it = ByCertificate(brokers, ca, "ssl.principal.mapping.rules=RULE:^CN=(.*),OU=Apps$/$1/L")
    it.administer("acl", "add", "shop", "create", "--cluster")
    assert it.create("t", ca.issue("shop", "/OU=Apps/CN=Shop")).returncode == 0
    assert it.create("u", ca.issue("other", "/CN=shop")).returncode
    wait_for("the cause", lambda: 'no user name for "CN=shop"' in it.broker.log_tail())


def test_a_revoked_certificate_is_refused_without_a_restart(
    brokers: Brokers, ca: CertificateAuthority
) -> None:
    stolen, safe = ca.issue("stolen", "/CN=app"), ca.issue("safe", "/CN=app")
    it = ByCertificate(brokers, ca, f"tls.crl={ca.revoke()}", "super.users=User:CN=app")
    assert it.create("before", stolen).returncode == 0
    earlier = ca.revoke().read_text()
    lists = ca.revoke(stolen[0])
    lists.write_text(earlier + lists.read_text())
    wait_for("the new list", lambda: "changed certificates" in it.broker.log_tail())
    assert "Revoked" in it.create("after", stolen).stderr
    assert it.create("after", safe).returncode == 0


def test_a_clients_version_1_certificate_is_refused_with_its_cure(
    brokers: Brokers, ca: CertificateAuthority
) -> None:
    it = ByCertificate(brokers, ca)
    assert it.create("t", ca.issue_version_1("old")).returncode == 1
    wait_for("the cause", lambda: re.search("version 1.*Reissue", it.broker.log_tail()))


@pytest.mark.parametrize("kind", ["P-521", "version 1"])
def test_java_and_librdkafka_accept_the_brokers_certificate(
    brokers: Brokers, java: Java, tmp_path: Path, kind: str
) -> None:
    ca = CertificateAuthority(tmp_path / "ca", "P-521" if kind == "P-521" else "P-256")
    certificate, key = ca.issue("broker") if kind == "P-521" else ca.issue_version_1("broker")
    client = ca.issue("client")
    broker = brokers.start(
        "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", ca.certificate
    )
    # A version 1 certificate has no place for the broker's address.
    common = {"bootstrap.servers": broker.address, "security.protocol": "SSL"}
    files = {"ssl.certificate.location": str(client[0]), "ssl.key.location": str(client[1])}
    trust = {"ssl.ca.location": str(ca.certificate)}
    producer = Producer(common | files | trust | {"ssl.endpoint.identification.algorithm": "none"})
    producer.produce("over-tls", b"x")
    assert producer.flush(TIMEOUT_S) == 0

    (tmp_path / "client.pem").write_text("".join(it.read_text() for it in client))
    stores = {
        **{"ssl.keystore.type": "PEM", "ssl.keystore.location": tmp_path / "client.pem"},
        **{"ssl.truststore.type": "PEM", "ssl.truststore.location": ca.certificate},
        "ssl.endpoint.identification.algorithm": "",
    }
    (tmp_path / "client.properties").write_text(properties({**common, **stores}))
    flags = ["--bootstrap-server", broker.address, "--list"]
    flags += ["--command-config", str(tmp_path / "client.properties")]
    assert java.run_tool("TopicCommand", flags) == ("over-tls\n", 0)
