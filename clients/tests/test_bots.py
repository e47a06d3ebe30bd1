"""The ticket bots of examples/, with this test as the person."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

import pytest

from deployment import TOKEN, Deployment
from driver import APP, PYTHON
from process import Process, wait_until

BOTS: dict[str, list[str | Path]] = {
    "typescript": ["node", "ticket-bot.mjs"],
    "python": [PYTHON, "ticket_bot.py"],
}
CONTROLS = "\x1b[2J\x9b\u202e"
# Each ticket's script, and the files that it must add to its branch.
TICKETS = {
    "edit": ("run: touch edited\nsay: done", ["edited"]),
    "test": ("run-escalated: npm test", ["tested"]),
    "both": ("run: touch edited\nrun-escalated: npm test", ["edited", "tested"]),
    "allowed": ("run-escalated: touch allowed", ["allowed"]),
    "refused": (f"run-escalated: touch refused '{CONTROLS}'", []),
    "smuggled": ("run-escalated: npm test && touch smuggled", []),
    "talk": (f"say: a{CONTROLS}b", []),
    "runaway": ("run: echo again >>log\n" * 100, []),
}


@pytest.fixture
def project(server: Deployment) -> Path:
    return server.new_project()


@pytest.fixture(params=BOTS)
def bot(
    request: pytest.FixtureRequest, server: Deployment, project: Path, tmp_path: Path
) -> Iterator[Process]:
    for name, (script, _) in TICKETS.items():
        (tmp_path / f"{name}.txt").write_text(script)
    files = [tmp_path / f"{name}.txt" for name in TICKETS]
    environment = {"PATH": os.environ["PATH"], "TURNWIRE_TOKEN": TOKEN}
    bot = Process([*BOTS[request.param], server.url, project, *files], environment, APP)
    yield bot
    bot.stop()


@pytest.mark.parametrize("how", [SIGTERM, SIGKILL], ids=lambda how: how.name)
def test_a_bot_works_eight_tickets_through_a_restart(
    server: Deployment, project: Path, bot: Process, how: Signals
) -> None:
    def sessions() -> dict[str, dict[str, str]]:
        listed = server.get("/v1/sessions", cwd=str(project))["sessions"]
        return {s["worktree"]["branch"].removeprefix("ticket/"): s for s in listed}

    results: dict[str, dict[str, str]] = {}
    asked: list[str] = []
    while len(results) < len(TICKETS):
        line = bot.read_line()
        assert line.isascii() and line.isprintable()
        name, said = line.split(": ", 1)
        if not said.startswith("allow "):
            assert name not in results
            results[name] = json.loads(said)
            continue
        answer = "y" if name == "allowed" else "n"
        if asked:
            bot.write_line(answer)
        else:
            # The first answer finds no server, and then finds that its ask has closed.
            wait_until(lambda: sessions()["allowed"]["status"] == "waiting")
            server.stop(how)
            bot.write_line(answer)
            server.start()
        asked.append(name)
    assert bot.wait() == 0

    assert set(asked) == {"allowed", "refused", "smuggled"}
    runaway = results.pop("runaway")
    assert (runaway["status"], runaway["code"]) == ("interrupted", "budget_spent")
    assert {result["status"] for result in results.values()} == {"completed"}
    assert results["talk"]["text"] == f"a{CONTROLS}b"

    for name, (_, files) in TICKETS.items():
        added = server.git(project, "diff", "--name-only", "main", f"ticket/{name}")
        assert added.split() == files
    assert server.git(project, "status", "--porcelain") == ""

    ids = {name: session["id"] for name, session in sessions().items()}
    worktree = server.get(f"/v1/sessions/{ids['runaway']}")["worktree"]["path"]
    assert 20 < len(Path(worktree, "log").read_text().splitlines()) < 60
    resolution = server.payloads(ids["test"], "approval_resolved")[-1]
    assert (resolution["by"], resolution["rule"]["command"]) == (
        "policy",
        ["npm", "test"],
    )
    endings = [r["status"] for r in server.payloads(ids["allowed"], "turn_result")]
    assert endings == ["interrupted" if how == SIGTERM else "lost", "completed"]


@pytest.mark.parametrize("language", BOTS)
def test_a_ticket_that_fails_stops_no_other(
    server: Deployment, project: Path, tmp_path: Path, language: str
) -> None:
    server.git(project, "branch", "ticket/taken")
    hook = project / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\ntest ! -e untidy\n")
    hook.chmod(0o755)

    def results(*names: str) -> dict[str, dict[str, str]]:
        for name in names:
            (tmp_path / name).write_text(f"run: touch {name}")
        files = [tmp_path / name for name in names]
        environment = {"PATH": os.environ["PATH"], "TURNWIRE_TOKEN": TOKEN}
        bot = Process([*BOTS[language], server.url, project, *files], environment, APP)
        try:
            lines = [bot.read_line().split(": ", 1) for _ in names]
            assert bot.wait() == 0
        finally:
            bot.stop()
        return {name: json.loads(said) for name, said in lines}

    said = results("taken", "untidy", "fine")
    assert "ticket/taken" in said["taken"]["error"]
    assert "git commit failed" in said["untidy"]["error"]
    assert "error" not in said["fine"]
    assert server.git(project, "diff", "--name-only", "main", "ticket/fine") == "fine\n"
    assert "error" in results("fine")["fine"]
