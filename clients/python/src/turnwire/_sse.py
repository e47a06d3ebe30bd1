from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Message:
    """A heartbeat has neither field, and the feed's first message has only an id."""

    id: str | None = None
    data: str | None = None


class MessageParser:
    """Splits server-sent events. A message that is cut short is never given."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._message = Message()

    def parse(self, chunk: bytes) -> Iterator[Message]:
        # httpx's own lines also end at U+2028, which an agent's text may have.
        *line_ends, rest = chunk.split(b"\n")
        for line_end in line_ends:
            line = (self._unfinished + line_end).decode()
            self._unfinished.clear()
            if not line:
                yield self._message
                self._message = Message()
            elif line.startswith("id: "):
                self._message.id = line.removeprefix("id: ")
            elif line.startswith("data: "):
                # The server writes each entry on one line.
                self._message.data = line.removeprefix("data: ")
        self._unfinished += rest
