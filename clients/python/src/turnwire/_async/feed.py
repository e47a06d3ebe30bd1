import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from .._request import Request
from ..types import FeedEntry
from .transport import AsyncTransport


class AsyncFeed:
    """What happens in all sessions.

    It is connected while a loop reads it, and a later loop goes on from there.
    """

    cursor: str
    """The place just after the last entry given. Pass it as `after` to go on."""

    def __init__(self, transport: AsyncTransport, request: Request, cursor: str):
        self._transport = transport
        self._request = request
        self.cursor = cursor

    async def __aiter__(self) -> AsyncGenerator[FeedEntry, None]:
        messages = self._transport.follow(self._request, self.cursor)
        async with aclosing(messages):
            async for message in messages:
                self.cursor = message.id or self.cursor
                if message.data:
                    yield json.loads(message.data)
