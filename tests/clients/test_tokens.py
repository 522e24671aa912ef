"""OAUTHBEARER, bearer tokens over HTTP, and re-authentication."""

import hmac
import http.client
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, Producer

from conftest import Brokers
from harness.brokers.ringmill import Ringmill, set_flags
from harness.net.issuer import AUDIENCE, Issuer, encode
from harness.process.jvm import SHORT_LIVED, java_command, properties
from harness.wait import TIMEOUT_S, wait_for


@pytest.fixture
def issuer(tmp_path: Path) -> Iterator[Issuer]:
    with Issuer(tmp_path) as it:
        yield it


def start(brokers: Brokers, issuer: Issuer, more: dict[str, object] | None = None) -> Ringmill:
    settings: dict[str, object] = {
        "auth": "sasl",
        "super.users": "User:ann",
        "sasl.oauthbearer.jwks.endpoint.url": f"{issuer.url}/keys",
        "sasl.oauthbearer.expected.issuer": issuer.url,
        "sasl.oauthbearer.expected.audience": f"other,{AUDIENCE}",
    }
    return brokers.start(*set_flags(settings | (more or {})))


def get(broker: Ringmill, token: str) -> tuple[int, str]:
    with closing(http.client.HTTPConnection(broker.http_address, timeout=TIMEOUT_S)) as connection:
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def test_each_fault_in_a_token_is_named(brokers: Brokers, issuer: Issuer) -> None:
    broker, now = start(brokers, issuer), int(time.time())
    header, claims, signature = issuer.token().split(".")
    others = issuer.token(sub="bob").split(".")[1]
    unsigned, symmetric = (encode(json.dumps({"alg": it}).encode()) for it in ("none", "HS256"))
    mac = encode(hmac.digest(b"", f"{symmetric}.{claims}".encode(), "sha256"))
    assert get(broker, issuer.token(aud=["x", AUDIENCE], groups=["g" * 80] * 100))[0] == 200
    assert get(broker, issuer.token(sub="bob"))[0] == 403
    for token, cause in [
        (issuer.token(exp=now - 1), "expired"),
        (issuer.token(nbf=now + 600), "not valid yet"),
        (issuer.token(iss="http://other"), "issuer"),
        (issuer.token(aud="elsewhere"), "audience"),
        *((issuer.token(**{claim: None}), "needs the claims") for claim in ("exp", "iss", "aud")),
        (issuer.token(sub=None), "no user name"),
        (f"{header}.{others}.{signature}", "not signed"),
        (f"{symmetric}.{claims}.{mac}", "not signed"),
        (f"{unsigned}.{claims}.", "no signed"),
    ]:
        status, text = get(broker, token)
        assert (status, cause in text) == (401, True), text
    assert signature not in broker.log_path.read_text()


def test_keys_follow_rotation_and_outlast_the_issuer(brokers: Brokers, issuer: Issuer) -> None:
    issuer.is_down = True
    broker, old = start(brokers, issuer), issuer.token()
    assert get(broker, old)[0] == 401
    issuer.is_down = False
    wait_for("the keys", lambda: get(broker, old)[0] == 200)
    issuer.rotate()
    new = issuer.token()
    wait_for("the new key", lambda: get(broker, new)[0] == 200)
    issuer.is_down = True
    # Its key is unknown by now, so it causes a fetch, which fails.
    assert get(broker, old)[0] == 401
    assert get(broker, new)[0] == 200


def test_librdkafka_renews_its_token_on_one_connection(brokers: Brokers, issuer: Issuer) -> None:
    broker, tokens = start(brokers, issuer), []
    errors: list[KafkaError | None] = []

    def renew(_: str) -> tuple[str, float]:
        # librdkafka renews it after four fifths of the time that it is told.
        tokens.append(issuer.token(exp=int(time.time()) + 6))
        return tokens[-1], time.time() + 2

    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    callbacks = {"oauth_cb": renew, "error_cb": errors.append}
    producer = Producer({"bootstrap.servers": broker.address, **login, **callbacks})

    def has_outlived_the_first() -> bool:
        producer.produce("t", b"x", on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(TIMEOUT_S) == 0
        return len(tokens) > 2 and "expired" in get(broker, tokens[2])[1]

    wait_for("three tokens to expire", has_outlived_the_first, interval=0.2)
    assert set(errors) == {None}
    assert "closing connection" not in broker.log_path.read_text()


def test_java_gets_a_token_and_authenticates_again(
    brokers: Brokers, issuer: Issuer, tmp_path: Path
) -> None:
    broker = start(brokers, issuer, {"connections.max.reauth.ms": 2000})
    package = "org.apache.kafka.common.security.oauthbearer"
    settings = {
        "bootstrap.servers": broker.address,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.jaas.config": f"{package}.OAuthBearerLoginModule required;",
        "sasl.login.callback.handler.class": f"{package}.OAuthBearerLoginCallbackHandler",
        "sasl.oauthbearer.token.endpoint.url": issuer.url,
        "sasl.oauthbearer.client.credentials.client.id": "app",
        "sasl.oauthbearer.client.credentials.client.secret": "secret",
    }
    (tmp_path / "client.properties").write_text(properties(settings))
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.url}"
    command = java_command("org.apache.kafka.tools.ProducerPerformance", *SHORT_LIVED, allowed)
    command += ["--topic=t", "--num-records=100", "--throughput=20", "--record-size=10"]
    command += ["--print-metrics", f"--command-config={tmp_path / 'client.properties'}"]
    lines = subprocess.check_output(command, text=True, timeout=3 * TIMEOUT_S).splitlines()

    def metric(name: str) -> float:
        return next(float(it.split()[-1]) for it in lines if f"-metrics:{name}:" in it)

    assert (metric("record-send-total") >= 100, metric("record-error-total")) == (True, 0)
    assert metric("successful-reauthentication-total") > 0
    assert issuer.tokens_given == 1


def test_without_a_mechanism_for_it_a_token_is_refused(brokers: Brokers, issuer: Issuer) -> None:
    broker = start(brokers, issuer, {"sasl.enabled.mechanisms": "SCRAM-SHA-512"})
    assert "allows no tokens" in get(broker, issuer.token())[1]
