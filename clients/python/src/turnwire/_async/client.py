import json
from asyncio import sleep
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Self, TypeVar, cast
from uuid import uuid4

from .._backoff import Backoff
from .._error import TurnwireError, is_transient
from .._request import Request, path
from ..types import Accepted, Event, NewPrompt, NewSession, Session, TurnResult
from .feed import AsyncFeed
from .operations import AsyncOperations
from .transport import AsyncTransport

T = TypeVar("T")


class AsyncClient(AsyncOperations):
    """A client for `turnwire serve` or `turnwire hub`.

    A call or a stream gives up after `retry_for` seconds of failures in a row. A
    connection counts as dead after `silence` seconds with no byte.
    """

    def __init__(
        self, url: str, token: str, *, retry_for: float = 60, silence: float = 45
    ) -> None:
        self._transport = AsyncTransport(url, token, retry_for, silence)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def create_session(self, body: NewSession) -> Session:
        """Makes one session, however many tries that takes. It mints a missing `id`."""
        id = body.get("id") or f"s_{uuid4().hex[:20]}"
        request = Request("POST", "/v1/sessions", body={**body, "id": id})
        backoff, is_retry = Backoff(self._transport.retry_for), False
        while True:
            try:
                return cast(Session, await self._transport.try_once(request))
            except TurnwireError as error:
                if is_retry and error.code == "conflict":
                    # An earlier try has made it, or is still at work on its worktree.
                    if made := await self._find_session(id):
                        return made
                elif not is_transient(error):
                    raise
                await sleep(backoff.next_pause(error))
                is_retry = True

    async def send_prompt(self, id: str, body: NewPrompt) -> Accepted:
        """Stores one prompt, however many tries that takes. It mints a missing `key`."""
        # A prompt that is sent again under its `id` must not differ by a new key.
        keyed = {**body, "key": body.get("key") or body.get("id") or uuid4().hex}
        prompts = path("/v1/sessions/{}/prompts", id)
        request = Request("POST", prompts, body=keyed, retries=True)
        return cast(Accepted, await self._transport.call(request))

    def events(
        self, id: str, *, after: int = 0, owner: str | None = None
    ) -> AsyncGenerator[Event, None]:
        """A session's events after the `seq` given as `after`, then each new one."""
        return self._follow(id, None, after, owner)

    def turn_events(
        self, id: str, turn: str, *, owner: str | None = None
    ) -> AsyncGenerator[Event, None]:
        """One turn's events, from its first to its `turn_result`."""
        return self._follow(id, turn, 0, owner)

    async def wait_for_turn(
        self, id: str, turn: str, *, owner: str | None = None
    ) -> TurnResult:
        """How a turn ended, once it has. A failed turn is a result, not an error."""
        async with aclosing(self.turn_events(id, turn, owner=owner)) as events:
            async for event in events:
                if event["kind"] == "turn_result":
                    return event["payload"]
        raise AssertionError("a turn's events end with its result")

    async def feed(
        self,
        *,
        after: str | None = None,
        kinds: list[str] | None = None,
        meta: list[str] | None = None,
    ) -> AsyncFeed:
        """The feed of all sessions, from now, however late it is read.

        `after` is a feed's `cursor`, or `start` for the oldest entry. `kinds` is by
        default all but the deltas. Each of `meta` is a `KEY=VALUE` to require.
        """
        query = {"kinds": None if kinds is None else ",".join(kinds), "meta": meta}
        request = Request("GET", "/v1/feed", query=query)
        if after is not None:
            return AsyncFeed(self._transport, request, after)
        # The first message says where "now" is.
        async with aclosing(self._transport.follow(request, None)) as messages:
            async for message in messages:
                if message.id:
                    return AsyncFeed(self._transport, request, message.id)
        raise AssertionError("a stream has no end")

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Retries a call that does not by itself. Doing it twice must be harmless."""
        return await self._transport.retry(call)

    async def _follow(
        self, id: str, turn: str | None, after: int, owner: str | None
    ) -> AsyncGenerator[Event, None]:
        events = path("/v1/sessions/{}/events", id)
        request = Request("GET", events, query={"turn": turn}, owner=owner)
        async with aclosing(self._transport.follow(request, str(after))) as messages:
            async for message in messages:
                if message.data:
                    event: Event = json.loads(message.data)
                    is_last = turn is not None and event["kind"] == "turn_result"
                    yield event
                    if is_last:
                        return

    async def _find_session(self, id: str) -> Session | None:
        try:
            session = await self.get_session(id)
        except TurnwireError as error:
            if error.code != "not_found":
                raise
            return None
        # The server also finds a session by the start of its id.
        return session if session["id"] == id else None
