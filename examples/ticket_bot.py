"""Works on each ticket, a text file, in a worktree, and commits it to ticket/NAME.

TURNWIRE_TOKEN=... python3 ticket_bot.py http://127.0.0.1:4747 ~/project tickets/*
"""

import json
import os
import sys
from pathlib import Path
from uuid import uuid4

from turnwire import Client, TurnwireError
from turnwire.types import Ask, NewAnswer, NewSession

url, project, *files = sys.argv[1:]
client = Client(url, os.environ["TURNWIRE_TOKEN"])
tickets: dict[str, Path] = {}


def report(ticket: Path, result: object) -> None:
    print(f"{ticket.stem}: {json.dumps(result)}", flush=True)


def ask_person(session: str, ask: Ask) -> None:
    # Quoted, so that an agent's text cannot command the terminal.
    subject = json.dumps(ask.get("command", ask["title"]))
    offered = any(option["id"] == "accept" for option in ask["options"])
    if offered:
        print(f"{tickets[session].stem}: allow {subject}? [y/N]", flush=True)
    agreed = offered and sys.stdin.readline().strip() == "y"
    answer: NewAnswer = {"decision": "accept" if agreed else "decline"}
    try:
        client.retry(lambda: client.answer_ask(session, ask["id"], answer))
    except TurnwireError as error:
        if error.code != "ask_closed":  # Its turn ended while the person thought.
            raise


def prompt(session: str) -> None:
    text = tickets[session].read_text()
    client.send_prompt(session, {"text": text, "budget": {"tool_calls": 25}})


run = uuid4().hex
feed = client.feed(kinds=["approval_request", "turn_result"], meta=[f"run={run}"])
for ticket in map(Path, files):
    spec: NewSession = {
        "cwd": project,
        "posture": "ask",
        "worktree": {"branch": f"ticket/{ticket.stem}"},
        "rules": [{"decision": "accept", "command": ["npm", "test"]}],
        "meta": {"run": run},
    }
    try:
        session = client.create_session(spec)["id"]
    except TurnwireError as error:  # Its branch may exist already.
        report(ticket, {"error": str(error)})
        continue
    tickets[session] = ticket
    prompt(session)

for entry in feed if tickets else []:
    session = entry["session"]
    if entry["kind"] == "approval_request" and not entry["payload"].get("automatic"):
        ask_person(session, entry["payload"])
    elif entry["kind"] == "turn_result":
        result = entry["payload"]
        if result["status"] == "lost" or result.get("code") == "shut_down":
            prompt(session)  # A restart of the server ended the turn.
            continue
        try:
            if result["status"] == "completed":
                client.retry(lambda: client.commit_session(session))
        except TurnwireError as error:  # A hook may refuse the commit.
            result["error"] = str(error)
        report(tickets.pop(session), result)
        if not tickets:
            break
