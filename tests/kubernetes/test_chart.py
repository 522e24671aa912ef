"""There is no kubelet here, so the test does its part: variables, volumes, addresses and probes."""

import base64
import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness.net.certificates import CertificateAuthority
from harness.net.namespace import private_network
from harness.paths import ROOT, broker_binary
from harness.process.command import map_str
from harness.process.seccomp import without_io_uring
from harness.process.server import Command
from harness.wait import TIMEOUT_S, wait_for

CHART = ROOT / "docs/deploy/helm"
DOMAIN = "log-nodes.shop.svc"
# The pods share one network, so each gets an address in place of the wildcard.
HOSTS = "".join(f"127.0.0.1{n} log-{n}.{DOMAIN} kafka-{n}.example.com\n" for n in range(3))
SECURED = ("tls.secretName=certificate", "external.host=kafka-{id}.example.com")


class Kubernetes:
    def __init__(self, inside: list[str]) -> None:
        self.inside = inside

    def run(self, *command: object, given: str = "") -> subprocess.CompletedProcess[str]:
        words = map_str([*self.inside, "KUBECONFIG=kubeconfig", *command])
        return subprocess.run(words, input=given, capture_output=True, text=True, timeout=TIMEOUT_S)

    def output(self, *command: object, given: str = "") -> str:
        ended = self.run(*command, given=given)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def get(self, name: str) -> Any:
        return json.loads(self.output("kubectl", "get", name, "--output=json"))

    def install(self, *values: str) -> subprocess.CompletedProcess[str]:
        flags = (f"--set-literal={it}" for it in ("image=ringmill", *values))
        return self.run("helm", "upgrade", "--install", "log", CHART, *flags)

    def admits(self, spec: object) -> bool:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
        ended = self.run("kubectl", "create", "--dry-run=server", "-f-", given=json.dumps(pod))
        assert ended.returncode == 0 or "violates PodSecurity" in ended.stderr, ended.stderr
        return ended.returncode == 0


@pytest.fixture
def kubernetes(tmp_path: Path) -> Iterator[Kubernetes]:
    (tmp_path / "tokens").write_text("secret,admin,admin,system:masters\n")
    ca = CertificateAuthority(tmp_path / "api")
    certificate, key = ca.issue("server")
    server = [
        *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
        *("--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none"),
        *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
        *(f"--service-account-key-file={certificate}", "--service-account-issuer=test"),
        *(f"--service-account-signing-key-file={key}", "--token-auth-file=tokens"),
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    with (
        private_network(tmp_path, HOSTS) as inside,
        Command(tmp_path / "etcd", [*inside, "etcd"], "ready to serve") as etcd,
        Command(tmp_path / "apiserver", [*inside, *server], "Serving securely") as api,
    ):
        etcd.start()
        api.start()
        it = Kubernetes(inside)
        for words in (
            "set-cluster c --server=https://localhost:6443",
            f"set-cluster c --certificate-authority={ca.certificate}",
            "set-credentials u --token=secret",
            "set-context x --cluster=c --user=u --namespace=shop",
            "use-context x",
        ):
            it.output("kubectl", "config", *words.split())
        wait_for("the API", lambda: not it.run("kubectl", "get", "--raw=/readyz").returncode)
        it.output("kubectl", "create", "namespace", "shop")
        it.output("kubectl", "create", "serviceaccount", "default")
        it.output("kubectl", "label", "ns", "shop", "pod-security.kubernetes.io/enforce=restricted")
        yield it


def command_of(kubernetes: Kubernetes, pod: Any, index: int, root: Path) -> list[str]:
    [container] = pod["containers"]
    arguments = [it.replace("$(RINGMILL_NODE_ID)", str(index)) for it in container["args"]]
    secrets = {it["name"]: it["secret"]["secretName"] for it in pod["volumes"]}
    for mount in container["volumeMounts"]:
        directory = root / mount["name"]
        directory.mkdir(parents=True)
        arguments = [it.replace(mount["mountPath"], str(directory)) for it in arguments]
        if secret := secrets.get(mount["name"]):
            for name, value in kubernetes.get(f"secret/{secret}")["data"].items():
                (directory / name).write_bytes(base64.b64decode(value))
    [variable] = container["env"]
    assert "apps.kubernetes.io/pod-index" in variable["valueFrom"]["fieldRef"]["fieldPath"]
    return [
        *(*kubernetes.inside, f"{variable['name']}={index}", *without_io_uring(root)),
        *(str(broker_binary()), *(it.replace("0.0.0.0", f"127.0.0.1{index}") for it in arguments)),
    ]


@pytest.mark.parametrize(("replicas", "values"), [(3, SECURED), (1, ())])
def test_the_pods_are_admitted_and_form_a_cluster(
    kubernetes: Kubernetes, tmp_path: Path, replicas: int, values: tuple[str, ...]
) -> None:
    ca = CertificateAuthority(tmp_path / "ca")
    certificate, key = ca.issue("nodes", names=f"DNS:*.{DOMAIN},DNS:*.example.com")
    files = (f"tls.crt={certificate}", f"tls.key={key}", f"ca.crt={ca.certificate}")
    create = ("kubectl", "create", "secret", "generic", "certificate")
    kubernetes.output(*create, *(f"--from-file={it}" for it in files))
    chosen = (f"replicas={replicas}", "settings.shards=1", "settings.memory=64MiB", *values)
    installed = kubernetes.install(*chosen)
    assert installed.returncode == 0, installed.stderr
    secret = kubernetes.get("secret/log")["data"]
    assert kubernetes.install(*chosen).returncode == 0
    assert kubernetes.get("secret/log")["data"] == secret
    assert kubernetes.get("poddisruptionbudget/log")["spec"]["maxUnavailable"] == 1

    pod = kubernetes.get("statefulset/log")["spec"]["template"]["spec"]
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data-log-0"}}
    whole = pod | {"volumes": [*pod["volumes"], claim]}
    assert kubernetes.admits(whole)
    assert not kubernetes.admits(whole | {"securityContext": {}})

    with ExitStack() as cleanup:
        nodes = []
        for index in range(replicas):
            root = tmp_path / f"pod-{index}"
            node = Command(root, command_of(kubernetes, pod, index, root), "ready kafka=")
            nodes.append(cleanup.enter_context(node))
            node.launch()
        for node in nodes:
            node.wait_until_ready(TIMEOUT_S)
            assert "I/O driver is epoll" in node.log_path.read_text()

        reach = ["-b", f"log-0.{DOMAIN}:9092"]
        if values:
            reach = ["-b", "kafka-0.example.com:9094", "--tls-ca", str(ca.certificate)]
        login = [*reach, "--user=admin", "--password-file", tmp_path / "pod-0/auth/admin-password"]
        kubernetes.output(broker_binary(), "topic", "create", "t", "-r", replicas, *login)
        kubernetes.output(broker_binary(), "produce", "t", *login, given="hello")
        metrics = f"http{'s' if values else ''}://127.0.0.10:8082/metrics"
        assert "log in" in kubernetes.output("curl", "-sk", metrics)
        for index, node in enumerate(nodes):
            node.stop()
            node.start()
            for probe in ("livenessProbe", "readinessProbe"):
                get = pod["containers"][0][probe]["httpGet"]
                curl = ("curl", "-skf", f"{get['scheme']}://127.0.0.1{index}:8082{get['path']}")
                wait_for(probe, lambda curl=curl: not kubernetes.run(*curl).returncode)  # type: ignore[misc]
        assert kubernetes.output(broker_binary(), "consume", "t", "--exit", *login) == "hello\n"


def test_values_that_would_leave_tls_off_are_refused(kubernetes: Kubernetes) -> None:
    assert "enabled" in kubernetes.install("tls.enabled=true").stderr
    assert "tls.secretName" in kubernetes.install(SECURED[1]).stderr
