"""Plain calls, and their errors."""

from pathlib import Path

from deployment import Deployment
from driver import Connect, Driver
from proxy import Proxy, lose_reply, replace_reply


def test_work_goes_from_a_prompt_to_a_merge(server: Deployment, client: Driver) -> None:
    project = server.new_project()
    meta = {"project": project.name, "note": "a&b=c ü"}
    new = {"cwd": str(project), "posture": "ask", "worktree": {}, "meta": meta}
    made = client.call("create_session", new)
    session = made["id"]
    text = "run-escalated: touch made\nsay: done"
    turn = client.call("send_prompt", session, {"text": text})["turn"]

    client.call("turn_events", session, turn)
    ask = client.read_through("approval_request")[-1]["payload"]["id"]
    client.call("answer_ask", session, ask, {"decision": "accept"})
    client.read_through("turn_result")
    assert client.call("next") is None
    result = client.call("wait_for_turn", session, turn)
    assert result == {"status": "completed", "text": "done"}
    late = client.failure("answer_ask", session, ask, {"decision": "decline"})
    assert late == (409, "ask_closed")

    assert client.call("get_diff", session, turn=turn)["files"][0]["path"] == "made"
    client.call("commit_session", session, {"message": "Make it"})
    client.call("merge_session", session, {})
    assert (project / "made").exists()

    client.call("amend_session", session, {"title": "Renamed"})
    pairs = [f"{key}={value}" for key, value in meta.items()]
    found = client.call("list_sessions", meta=pairs, limit=5)["sessions"]
    assert [summary["title"] for summary in found] == ["Renamed"]
    assert client.call("list_sessions", meta=[*pairs, "other=1"])["sessions"] == []
    assert "# TYPE" in client.call("metrics")

    assert client.call("forget_session", session) is None
    assert not Path(made["worktree"]["path"]).exists()


def test_a_failed_turn_is_a_result(server: Deployment, client: Driver) -> None:
    session = server.new_session()
    result = client.call("wait_for_turn", session, server.prompt(session, "fail: 400"))
    assert (result["status"], result["code"]) == ("failed", "model_failed")


def test_a_repair_obeys_only_its_owner(server: Deployment, client: Driver) -> None:
    new = {"cwd": str(server.new_project()), "command": ["sleep", "600"]}
    repair = client.call("start_repair", {**new, "check_only": True, "detached": True})
    assert client.failure("cancel_repair", repair["id"], {}) == (403, "not_owner")
    ended = client.call("cancel_repair", repair["id"], {}, owner=repair["owner"])
    assert ended["result"]["verdict"] == "cancelled"


def test_refusals_have_a_status_and_a_code(connect: Connect, language: str) -> None:
    client = connect(language)
    assert client.failure("get_session", "absent") == (404, "not_found")
    assert client.failure("wait_for_turn", "absent", "turn") == (404, "not_found")
    assert client.failure("create_session", {"odd": 1}) == (400, "invalid_input")
    client.call("feed", after="nonsense")
    assert client.failure("next") == (400, "invalid_input")
    assert connect(language, token="wrong").failure("feed") == (401, "unauthorized")


def test_an_id_cannot_name_another_route(server: Deployment, client: Driver) -> None:
    session = server.new_session()
    assert client.failure("interrupt_turn", session, "..") == (0, "invalid_input")
    assert client.failure("get_session", f"{session}/events") == (404, "not_found")


def test_only_harmless_calls_are_made_again(
    server: Deployment, proxy: Proxy, connect: Connect, language: str
) -> None:
    session, client = server.new_session(), connect(language, proxy.url)
    proxy.faults += [lose_reply]
    assert client.failure("stop_session", session, {}) == (0, "connection_failed")
    proxy.faults += [replace_reply(500)]
    assert client.failure("get_session", session) == (500, "unexpected_reply")
    proxy.faults += [lose_reply, replace_reply(502)]
    assert client.call("get_session", session)["id"] == session


def test_a_client_gives_up_in_the_end(
    proxy: Proxy, connect: Connect, language: str
) -> None:
    client = connect(language, proxy.url, retry_for=0.2)
    proxy.faults += [lose_reply] * 1000
    assert client.failure("list_sessions") == (0, "connection_failed")
    assert client.failure("feed") == (0, "connection_failed")
    proxy.faults.clear()
