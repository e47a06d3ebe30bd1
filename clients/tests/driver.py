"""Lets one test drive each client, through a program that uses its built package.

A line to the program is `{method, args, options}`, with Python's name for the method.
It answers `{value}`, or `{error: [status, code, message]}`. A method that gives a
stream makes that the current one, for the methods `next`, `cancel_next` and `cursor`.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from process import Process

APP = Path(os.environ["CLIENTS_APP"])
PYTHON = APP / "venv/bin/python"
DRIVERS: dict[str, list[str | Path]] = {
    "typescript": ["node", "driver.mjs"],
    "python-sync": [PYTHON, "sync_driver.py"],
    "python-async": [PYTHON, "async_driver.py"],
}


class CallFailed(Exception):
    """Its `args` are the status, the code and the message."""


class Driver:
    def __init__(self, name: str, url: str, token: str, **settings: float) -> None:
        command = [*DRIVERS[name], url, token, json.dumps(settings)]
        self.process = Process(command, {"PATH": os.environ["PATH"]}, APP)

    def begin(self, method: str, *args: object, **options: object) -> None:
        call = {"method": method, "args": args, "options": options}
        self.process.write_line(json.dumps(call))

    def finish(self) -> Any:
        reply = json.loads(self.process.read_line())
        if "error" in reply:
            raise CallFailed(*reply["error"])
        return reply["value"]

    def call(self, method: str, *args: object, **options: object) -> Any:
        self.begin(method, *args, **options)
        return self.finish()

    def failure(self, method: str, *args: object, **options: object) -> tuple[Any, ...]:
        """The status and the code of a call that must fail."""
        try:
            value = self.call(method, *args, **options)
        except CallFailed as error:
            assert error.args[2], "an error has a message"
            return error.args[:2]
        raise AssertionError(f"{method} gave {value}")

    def read_through(self, kind: str) -> list[Any]:
        """The current stream's entries, up to the next one of this kind."""
        entries = [self.call("next")]
        while entries[-1]["kind"] != kind:
            entries.append(self.call("next"))
        return entries


Connect = Callable[..., Driver]
