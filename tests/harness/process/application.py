"""A Java program that runs beside the brokers."""

import signal
from collections.abc import Callable
from pathlib import Path

from harness.process.jvm import SHORT_LIVED, java_command
from harness.process.server import Server
from harness.wait import wait_for

# A JVM that shares two cores with seven other tests can take a minute to start.
APPLICATION_TIMEOUT_S = 180


class Application(Server):
    clean_status = 128 + signal.SIGTERM

    def __init__(self, directory: Path, main_class: str, *arguments: object) -> None:
        super().__init__(directory)
        jars = "jars" if main_class.startswith("org.apache.kafka.tools.") else "application-jars"
        # A killed JVM cannot remove the native libraries that it unpacked.
        scratch = f"-Djava.io.tmpdir={directory}"
        self._command = java_command(main_class, *SHORT_LIVED, scratch, jars=jars)
        self.arguments = arguments

    def __exit__(self, *_: object) -> None:
        self.kill()
        # pytest shows this only if the test failed.
        print(f"The log of {self._command[-1]}:\n{self.log_tail()}")

    def wait_for(self, what: str, holds: Callable[[], object]) -> None:
        """Gives up at once if the program fails. It may finish."""

        def probe() -> object:
            if not self._process or self._process.poll() != 0:
                self.check_running()
            return holds()

        wait_for(what, probe, APPLICATION_TIMEOUT_S, interval=0.1)

    def launch(self) -> None:
        self._launch([*self._command, *self.arguments], "")
