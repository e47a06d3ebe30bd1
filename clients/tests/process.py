"""A program that a test has started."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

# Only ends a test that hangs.
PATIENCE = 120


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


class Process:
    """Its stderr is the test's, so pytest shows it with a failure."""

    def __init__(
        self, command: Sequence[str | Path], environment: dict[str, str], folder: Path
    ) -> None:
        self._child = subprocess.Popen(
            command,
            env=environment,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self._lines: Queue[str | None] = Queue()
        Thread(target=self._read_stdout, daemon=True).start()

    def _read_stdout(self) -> None:
        assert self._child.stdout
        with self._child.stdout as stdout:
            for line in stdout:
                self._lines.put(line.removesuffix("\n"))
        self._lines.put(None)

    def read_line(self) -> str:
        try:
            line = self._lines.get(timeout=PATIENCE)
        except Empty:
            raise AssertionError(f"{self._child.args!r} is silent") from None
        assert line is not None, f"{self._child.args!r} has ended"
        return line

    def write_line(self, line: str) -> None:
        print(line, file=self._child.stdin, flush=True)

    def close_stdin(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def wait(self) -> int:
        return self._child.wait(PATIENCE)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self._child.send_signal(how)
        try:
            self.wait()
        finally:
            self._child.kill()
