"""The transactional producer of kcat's librdkafka. kcat itself can send no offsets."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from harness.wait import TIMEOUT_S
from transactions import Producer, Refused, Settings, Step
from transactions.producers import librdkafka_config

TIMEOUT_MS = TIMEOUT_S * 1000
RD_KAFKA_PRODUCER = 0
RD_KAFKA_MSG_F_COPY = 2


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("librdkafka.so.1")


def call(name: str, returns: Any, *arguments: object) -> Any:
    function = library()[f"rd_kafka_{name}"]
    function.restype = returns
    return function(*(it.encode() if isinstance(it, str) else it for it in arguments))


def pointer(name: str, *arguments: object) -> c_void_p:
    return c_void_p(call(name, c_void_p, *arguments))


class SystemProducer(Producer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._reason = ctypes.create_string_buffer(512)
        self._why = (self._reason, c_size_t(len(self._reason)))
        config = pointer("conf_new")
        for key, value in librdkafka_config(settings).items():
            assert call("conf_set", c_int, config, key, value, *self._why) == 0, self._reason.value
        self._client = pointer("new", RD_KAFKA_PRODUCER, config, *self._why)
        assert self._client, self._reason.value
        self._topic = pointer("topic_new", self._client, settings.name, None)

    def step(self, step: Step, number: int = 0, value: str = "") -> None:
        match step:
            case "init":
                self._transact("init_transactions", TIMEOUT_MS)
            case "begin":
                self._transact("begin_transaction")
            case "send":
                self._send(number, value.encode())
            case "advance":
                self._advance(number)
            case "commit" | "abort":
                self._transact(f"{step}_transaction", TIMEOUT_MS)

    def close(self) -> None:
        call("topic_destroy", None, self._topic)
        call("destroy", None, self._client)

    def _transact(self, name: str, *arguments: object) -> None:
        if error := pointer(name, self._client, *arguments):
            reason = call("error_string", c_char_p, error).decode()
            call("error_destroy", None, error)
            raise Refused(reason)

    def _send(self, partition: int, value: bytes) -> None:
        """A refusal that is not fatal fails the commit instead."""
        record = (value, c_size_t(len(value)), None, c_size_t(0), None)
        failed = call("produce", c_int, self._topic, partition, RD_KAFKA_MSG_F_COPY, *record)
        failed = failed or call("flush", c_int, self._client, TIMEOUT_MS)
        if call("fatal_error", c_int, self._client, *self._why):
            raise Refused(self._reason.value.decode())
        assert not failed, "the record was not sent"

    def _advance(self, offset: int) -> None:
        where = (self.settings.source, 0)
        offsets = pointer("topic_partition_list_new", 1)
        pointer("topic_partition_list_add", offsets, *where)
        call("topic_partition_list_set_offset", c_int, offsets, *where, c_int64(offset))
        group = pointer("consumer_group_metadata_new", self.settings.name)
        try:
            self._transact("send_offsets_to_transaction", offsets, group, TIMEOUT_MS)
        finally:
            call("consumer_group_metadata_destroy", None, group)
            call("topic_partition_list_destroy", None, offsets)
