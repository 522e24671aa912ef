"""Throughput over TLS 1.3, beside Kafka's. A consumer reads all that is written."""

from collections.abc import Iterator

from harness.brokers.kafka import Kafka
from harness.net.certificates import CertificateAuthority
from harness.net.sockets import free_addresses
from side_by_side.bench import Bench
from side_by_side.comparison import warm_up
from side_by_side.report import Measurement
from side_by_side.workloads import BULK, SMALL_BATCHES

# ringmill's first choice. Java's is AES-256, which is slower.
CIPHER = "TLS_AES_128_GCM_SHA256"


def against_kafka(bench: Bench) -> Iterator[Measurement]:
    with bench.directory() as directory:
        ca = CertificateAuthority(directory / "ca")
        certificate, key = ca.issue("broker")
        (directory / "keys.pem").write_text(key.read_text() + certificate.read_text())
        address, controller = free_addresses(2)
        settings = {
            "listeners": f"SSL://{address},CONTROLLER://{controller}",
            "listener.security.protocol.map": "SSL:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "SSL",
            **{"ssl.keystore.type": "PEM", "ssl.keystore.location": directory / "keys.pem"},
            **{"ssl.truststore.type": "PEM", "ssl.truststore.location": ca.certificate},
            "ssl.cipher.suites": CIPHER,
        }
        ours = (*bench.one_core(), "--memory=1GiB", "--tls-cert", certificate, "--tls-key", key)
        tls = ("--tls-ca", ca.certificate)
        flags = (*tls, "--read", "during", "--duration", f"{bench.options.duration}s")
        with Kafka(directory, settings, listen=(address, controller)) as kafka:
            kafka.start()
            bench.hold_spare_memory()
            for workload, unit in ((BULK, "mb_per_s"), (SMALL_BATCHES, "records_per_s")):
                kafka.pin(bench.all_cpus)
                warm_up(bench, kafka, workload, bench.options.kafka_warmup, *tls)
                kafka.pin({bench.options.broker_cpu})
                own, theirs = [], []
                for _ in range(bench.options.repeats):
                    with bench.cache_filled(workload):
                        bench.settle()
                        theirs.append(bench.loadgen(kafka, workload, *flags)[unit])
                    with bench.ringmill(*ours) as broker:
                        broker.start()
                        bench.settle()
                        own.append(bench.loadgen(broker, workload, *flags)[unit])
                name = f"{workload.name} over TLS, read as it is written, {workload.metrics[0]}"
                yield Measurement(name, own, "Kafka", theirs)
