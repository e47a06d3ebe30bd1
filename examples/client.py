"""Drives `turnwire serve` or `turnwire hub` with the standard library alone.

TURNWIRE_TOKEN=... python3 client.py http://127.0.0.1:4747 "fix the build"
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send(url: str, body: object = None, accept: str = "application/json") -> Any:
    token = os.environ["TURNWIRE_TOKEN"]
    headers = {"Authorization": f"Bearer {token}", "Accept": accept}
    data = None if body is None else json.dumps(body).encode()
    try:
        return urlopen(Request(url, data, headers))
    except HTTPError as refusal:
        sys.exit(json.load(refusal)["error"]["message"])


def post(url: str, body: object) -> Any:
    with send(url, body) as response:
        return json.load(response)


def follow(url: str) -> Iterator[dict[str, Any]]:
    with send(url, accept="text/event-stream") as response:
        for line in response:
            if line.startswith(b"data: "):
                yield json.loads(line.removeprefix(b"data: "))


def decide(ask: dict[str, Any]) -> str:
    # Quoted, so that an agent's text cannot command the terminal.
    subject = json.dumps(ask.get("command", ask["title"]))
    offered = [option["id"] for option in ask["options"]]
    agreed = "accept" in offered and input(f"Allow {subject}? [y/N] ") == "y"
    return "accept" if agreed else "decline"


def main(server: str, prompt: str) -> None:
    made = post(f"{server}/v1/sessions", {"cwd": ".", "posture": "ask"})
    session = f"{server}/v1/sessions/{made['id']}"
    turn = post(f"{session}/prompts", {"text": prompt})["turn"]
    for event in follow(f"{session}/events?turn={turn}"):
        kind, payload = event["kind"], event["payload"]
        if kind == "approval_request":
            post(f"{session}/approvals/{payload['id']}", {"decision": decide(payload)})
        elif kind == "turn_result":
            print(json.dumps(payload))
            sys.exit(payload["status"] != "completed")
    sys.exit("the stream was cut; follow it again with Last-Event-ID")


if __name__ == "__main__":
    main(*sys.argv[1:])
