"""A session's events and the feed, across cuts and restarts."""

from signal import SIGKILL, SIGTERM, Signals
from typing import Any
from uuid import uuid4

import pytest

from deployment import Deployment
from driver import DRIVERS, CallFailed, Connect, Driver
from process import wait_until
from proxy import Proxy, cut_in_message, fall_silent, replace_reply


def assert_whole(server: Deployment, session: str, entries: list[Any]) -> None:
    """They are the transcript up to the last of them, but for deltas, which are pruned."""

    def lasting(events: list[Any]) -> list[Any]:
        return [e for e in events if "seq" in e and not e["kind"].endswith("_delta")]

    numbers = [entry["seq"] for entry in entries if "seq" in entry]
    assert numbers == sorted(set(numbers))
    stored = [e for e in server.transcript(session) if e["seq"] <= numbers[-1]]
    assert lasting(entries) == lasting(stored)


def tagged_session(server: Deployment) -> tuple[str, list[str]]:
    """A session, and the `meta` with which a feed shows no other."""
    tag = uuid4().hex
    return server.new_session(meta={"tag": tag}), [f"tag={tag}"]


def test_streams_resume_after_each_fault(
    server: Deployment, proxy: Proxy, connect: Connect, language: str
) -> None:
    session, meta = tagged_session(server)
    client = connect(language, proxy.url, silence=1)
    client.call("feed", meta=meta)
    # It spans many chunks, and has what some readers take for the end of a line.
    answer = "é\u2028😀\x85" * 20_000 + "."
    server.prompt(session, f"say: {answer}")
    wait_until(lambda: server.payloads(session, "turn_result"))

    faults = [cut_in_message(1), cut_in_message(2), replace_reply(503)]
    faults += [cut_in_message(2), fall_silent]
    for stream in ["feed", "events"]:
        if stream == "events":
            client.call("events", session)
        proxy.faults += faults
        entries = client.read_through("turn_result")
        assert entries[-1]["payload"]["text"] == answer
        assert_whole(server, session, entries)
        assert not proxy.faults


def test_a_cursor_goes_on_in_another_process(
    server: Deployment, connect: Connect, language: str
) -> None:
    session, meta = tagged_session(server)
    first, second = connect(language), connect(language)
    server.prompt(session, "say: before the feed")
    wait_until(lambda: server.payloads(session, "turn_result"))
    first.call("feed", kinds=["input", "forgotten"], meta=meta)
    server.prompt(session, "say: one")
    server.prompt(session, "say: two")

    one = first.call("next")
    assert one["payload"]["text"] == "say: one"
    second.call("feed", kinds=["input"], meta=meta, after=first.call("cursor"))
    assert second.call("next")["payload"]["text"] == "say: two"
    second.call("feed", kinds=["input"], meta=meta, after="start")
    assert second.call("next")["payload"]["text"] == "say: before the feed"
    second.call("events", session, after=one["seq"])
    assert second.read_through("input")[-1]["payload"]["text"] == "say: two"

    server.http.delete(f"{server.url}/v1/sessions/{session}").raise_for_status()
    assert first.read_through("forgotten")[-1]["session"] == session


def test_a_stream_fails_once_its_session_is_forgotten(
    server: Deployment, client: Driver
) -> None:
    session = server.new_session()
    client.call("events", session, after=1_000_000)
    client.begin("next")
    server.http.delete(f"{server.url}/v1/sessions/{session}").raise_for_status()
    with pytest.raises(CallFailed, match="404, 'not_found'"):
        client.finish()


@pytest.mark.parametrize("language", ["typescript", "python-async"])
def test_a_quiet_stream_can_be_cancelled(client: Driver) -> None:
    client.call("feed", meta=["no=session"])
    assert client.call("cancel_next") == "cancelled"


@pytest.mark.parametrize("how", [SIGTERM, SIGKILL], ids=lambda how: how.name)
def test_every_client_comes_through_a_restart(
    server: Deployment, connect: Connect, how: Signals
) -> None:
    # One restart serves all the clients, since it is the slow part.
    session, meta = tagged_session(server)
    followers, feeds, waiters, senders = (
        [connect(language) for language in DRIVERS] for _ in range(4)
    )
    for follower, feed in zip(followers, feeds, strict=True):
        follower.call("events", session)
        feed.call("feed", meta=meta)
    turn = server.prompt(session, "comment: begun\nstream: 6000 0.1")
    for waiter in waiters:
        waiter.begin("wait_for_turn", session, turn)
    seen = {client: client.read_through("text_delta") for client in followers}
    seen |= {client: client.read_through("turn_start") for client in feeds}

    server.stop(how)
    for client in seen:
        client.begin("next")
    for sender in senders:
        sender.begin("send_prompt", session, {"text": "say: after"})
    server.start()

    for waiter in waiters:
        result = waiter.finish()
        assert result["status"] == ("interrupted" if how == SIGTERM else "lost")
        assert (result["code"] == "shut_down") == (how == SIGTERM)
    turns = {turn, *(sender.finish()["turn"] for sender in senders)}
    for client, entries in seen.items():
        entries.append(client.finish())
        while {e["turn"] for e in entries if e["kind"] == "turn_result"} != turns:
            entries += client.read_through("turn_result")
        assert_whole(server, session, entries)
    assert len(server.payloads(session, "input")) == 1 + len(senders)
