"""Makes the calls that a test writes to stdin, with `AsyncClient`. See ../driver.py."""

import asyncio
import json
import sys
from collections.abc import AsyncIterable
from inspect import isawaitable
from typing import Any

from turnwire import AsyncClient, TurnwireError

feed: Any = None
stream: Any = None


async def call(client: AsyncClient, method: str, args: list[Any], options: Any) -> Any:
    global feed, stream
    if method == "next":
        return await anext(stream, None)
    if method == "cursor":
        return feed.cursor
    if method == "cancel_next":
        try:
            return await asyncio.wait_for(anext(stream), 0.1)
        except TimeoutError:
            return "cancelled"
    result = getattr(client, method)(*args, **options)
    result = await result if isawaitable(result) else result
    if not isinstance(result, AsyncIterable):
        return result
    feed, stream = result, aiter(result)


async def main(url: str, token: str, settings: str) -> None:
    async with AsyncClient(url, token, **json.loads(settings)) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                reply = {"value": await call(client, **json.loads(line))}
            except TurnwireError as error:
                reply = {"error": [error.status, error.code, error.message]}
            print(json.dumps(reply), flush=True)


asyncio.run(main(*sys.argv[1:]))
