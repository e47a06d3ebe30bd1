"""Prompts and new sessions whose replies are lost."""

from uuid import uuid4

from deployment import Deployment
from driver import Connect, Driver
from proxy import Proxy, lose_reply, replace_reply


def test_a_retried_prompt_runs_once(
    server: Deployment, proxy: Proxy, connect: Connect, language: str
) -> None:
    project = server.new_project()
    session = server.post("/v1/sessions", cwd=str(project), posture="ask")["id"]
    client = connect(language, proxy.url)
    proxy.faults += [lose_reply, replace_reply(504)]
    accepted = client.call("send_prompt", session, {"text": "run: echo ran >>log"})

    assert (
        client.call("wait_for_turn", session, accepted["turn"])["status"] == "completed"
    )
    assert len(server.payloads(session, "input")) == 1
    assert (project / "log").read_text() == "ran\n"


def test_only_a_key_or_an_id_makes_two_prompts_one(
    server: Deployment, client: Driver
) -> None:
    session = server.new_session()
    for name, turns in [({}, 2), ({"key": "mine"}, 1), ({"id": uuid4().hex}, 1)]:
        prompt = {"text": "hang", **name}
        sent = [client.call("send_prompt", session, prompt) for _ in range(2)]
        assert len({accepted["turn"] for accepted in sent}) == turns
    other = {"text": "other", "key": "mine"}
    assert client.failure("send_prompt", session, other) == (409, "conflict")
    server.post(f"/v1/sessions/{session}/stop")


def test_a_retried_session_is_made_once(
    server: Deployment, proxy: Proxy, connect: Connect, language: str
) -> None:
    project, client = server.new_project(), connect(language, proxy.url)
    new = {"cwd": str(project), "worktree": {}}
    proxy.faults += [lose_reply, replace_reply(503)]
    made = client.call("create_session", new)

    listed = server.get("/v1/sessions", cwd=str(project))["sessions"]
    assert [summary["id"] for summary in listed] == [made["id"]]
    branches = server.git(project, "branch", "--format=%(refname:short)").split()
    assert branches == ["main", made["worktree"]["branch"]]
    taken = client.failure("create_session", {**new, "id": made["id"]})
    assert taken == (409, "conflict")
