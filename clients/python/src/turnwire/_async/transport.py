from asyncio import sleep
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

import httpx

from .._backoff import Backoff
from .._error import (
    TurnwireError,
    connection_errors,
    connection_failed,
    is_transient,
    refusal,
)
from .._request import Request, is_success, read_reply
from .._sse import Message, MessageParser

T = TypeVar("T")


class AsyncTransport:
    """Sends requests, and sends them again where that is harmless."""

    def __init__(self, url: str, token: str, retry_for: float, silence: float) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("the server's URL must begin with http:// or https://")
        self.retry_for = retry_for
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=silence,
            # Streams keep their connections, and must not starve the other calls.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def call(self, request: Request) -> Any:
        if request.retries:
            return await self.retry(lambda: self.try_once(request))
        # A call that cannot be made again, such as an install, may take its time.
        unhurried = httpx.Timeout(self._http.timeout.connect, read=None)
        return await self._send(request, unhurried)

    async def try_once(self, request: Request) -> Any:
        """One try of a request that will be retried."""
        return await self._send(request, self._http.timeout)

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        backoff = Backoff(self.retry_for)
        while True:
            try:
                return await attempt()
            except TurnwireError as error:
                if not is_transient(error):
                    raise
                await sleep(backoff.next_pause(error))

    async def follow(
        self, request: Request, after: str | None
    ) -> AsyncGenerator[Message, None]:
        """A stream without end: each new connection resumes after the last id."""
        backoff = Backoff(self.retry_for)
        while True:
            resumed = replace(request, query={**request.query, "after": after})
            failure = connection_failed("the server ended the stream")
            try:
                async with aclosing(self._stream(resumed)) as messages:
                    async for message in messages:
                        backoff.heard_from_server(message.data is not None)
                        after = message.id or after
                        yield message
            except TurnwireError as error:
                if not is_transient(error):
                    raise
                failure = error
            await sleep(backoff.next_pause(failure))

    async def _stream(self, request: Request) -> AsyncGenerator[Message, None]:
        arguments, parser = request.for_httpx("text/event-stream"), MessageParser()
        with connection_errors():
            async with self._http.stream(**arguments) as response:
                if not is_success(response, "text/event-stream"):
                    await response.aread()
                    raise refusal(response)
                async for chunk in response.aiter_bytes():
                    for message in parser.parse(chunk):
                        yield message

    async def _send(self, request: Request, timeout: httpx.Timeout) -> Any:
        arguments = request.for_httpx("application/json")
        with connection_errors():
            return read_reply(await self._http.request(**arguments, timeout=timeout))
