"""Makes the calls that a test writes to stdin, with `Client`. See ../driver.py."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from turnwire import Client, Feed, TurnwireError

url, token, settings = sys.argv[1:]
feed: Any = None
stream: Any = None


def call(client: Client, method: str, args: list[Any], options: Any) -> Any:
    global feed, stream
    if method == "next":
        return next(stream, None)
    if method == "cursor":
        return feed.cursor
    result = getattr(client, method)(*args, **options)
    if not isinstance(result, Feed | Iterator):
        return result
    feed, stream = result, iter(result)


with Client(url, token, **json.loads(settings)) as client:
    for line in sys.stdin:
        try:
            reply = {"value": call(client, **json.loads(line))}
        except TurnwireError as error:
            reply = {"error": [error.status, error.code, error.message]}
        print(json.dumps(reply), flush=True)
