"""The transactional producers of Java, franz-go and confluent-kafka."""

import json
import subprocess
from contextlib import closing

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from drivers.java import Java, JavaError
from drivers.program import FRANZ_GO
from harness.wait import TIMEOUT_S
from transactions import Producer, Refused, Settings, Step


class JavaProducer(Producer):
    def __init__(self, java: Java, settings: Settings) -> None:
        super().__init__(settings)
        self._java = java

    def step(self, step: Step, number: int = 0, value: str = "") -> None:
        try:
            self._java.call("transact", handle=id(self), **self._request(step, number, value))
        except JavaError as error:
            raise Refused(error) from None

    def close(self) -> None:
        self._java.call("transact", handle=id(self), **self._request("close"))


class FranzProducer(Producer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._program = subprocess.Popen(
            [*FRANZ_GO, "transact"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def step(self, step: Step, number: int = 0, value: str = "") -> None:
        assert self._program.stdout
        print(json.dumps(self._request(step, number, value)), file=self._program.stdin, flush=True)
        line = self._program.stdout.readline()
        assert line, "the program ended"
        if error := line.strip():
            raise Refused(error)

    def close(self) -> None:
        with self._program:
            self._program.kill()


def librdkafka_config(settings: Settings) -> dict[str, str]:
    return {
        "bootstrap.servers": settings.address,
        "transactional.id": settings.name,
        "transaction.timeout.ms": str(settings.timeout_ms),
    }


class ConfluentProducer(Producer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._producer = confluent_kafka.Producer(librdkafka_config(settings))

    def step(self, step: Step, number: int = 0, value: str = "") -> None:
        try:
            match step:
                case "init":
                    self._producer.init_transactions(TIMEOUT_S)
                case "begin":
                    self._producer.begin_transaction()
                case "send":
                    self._send(number, value)
                case "advance":
                    self._advance(number)
                case "commit":
                    self._producer.commit_transaction(TIMEOUT_S)
                case "abort":
                    self._producer.abort_transaction(TIMEOUT_S)
        except KafkaException as error:
            raise Refused(error) from None

    def close(self) -> None:
        del self._producer

    def _send(self, partition: int, value: str) -> None:
        errors: list[KafkaError | None] = []
        self._producer.produce(
            self.settings.name,
            value,
            partition=partition,
            on_delivery=lambda e, _: errors.append(e),
        )
        self._producer.flush(TIMEOUT_S)
        if errors != [None]:
            raise Refused(errors)

    def _advance(self, offset: int) -> None:
        with closing(Consumer({"group.id": self.settings.name, "log_level": 0})) as consumer:
            group = consumer.consumer_group_metadata()
        offsets = [TopicPartition(self.settings.source, 0, offset)]
        self._producer.send_offsets_to_transaction(offsets, group, TIMEOUT_S)
