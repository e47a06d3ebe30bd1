"""`turnwire serve`, or a hub with a host, with the real codex and the scripted model."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import httpx

from process import PATIENCE, Process, wait_until

PROGRAMS = Path(os.environ["TURNWIRE_PROGRAMS"]).absolute()
CODEX = Path(os.environ["CODEX"]).absolute()
TOKEN = "a-token-for-the-tests-of-the-clients"
CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
model_providers.scripted = { name = "scripted", base_url = "URL/v1" }
features.plugins = false
analytics.enabled = false
"""


def scratch_environment(root: Path, model_url: str) -> dict[str, str]:
    """Keeps only `PATH`. Other traffic goes to the model as to a proxy, which refuses it."""
    codex_home = root / "home/.codex"
    codex_home.mkdir(parents=True)
    (codex_home / "config.toml").write_text(CODEX_CONFIG.replace("URL", model_url))
    (root / "tmp").mkdir()
    proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
    # Naming the other engines keeps this machine's own from being found.
    others = [f"TURNWIRE_{name}_BIN" for name in ["CLAUDE", "OPENCODE", "GEMINI"]]
    return {
        **dict.fromkeys(proxies, model_url),
        **dict.fromkeys(others, str(root / "not-installed")),
        "PATH": os.environ["PATH"],
        "NO_PROXY": "127.0.0.1",
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        "CODEX_HOME": str(codex_home),
        "TURNWIRE_CODEX_BIN": str(CODEX),
        "TURNWIRE_DATA_DIR": str(root / "data"),
        "TURNWIRE_TOKEN": TOKEN,
        "npm_config_update_notifier": "false",
    }


class Deployment:
    """Its own calls use no client, so they can judge one."""

    def __init__(self, root: Path, model_url: str, nats_url: str | None) -> None:
        self.root = root
        self.projects = root / "projects"
        self.projects.mkdir()
        self.url = "http://127.0.0.1:0"
        self._environment = scratch_environment(root, model_url)
        self._nats_url = nats_url
        self._servers: list[Process] = []
        self.http = httpx.Client(
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=PATIENCE,
            trust_env=False,
        )

    def start(self) -> None:
        listen = ["--listen", self.url.removeprefix("http://")]
        work = ["--allow", str(self.projects), "--drain", "0s"]
        if self._nats_url is None:
            self.url = self._run("serve", *listen, *work).read_line()
            return
        self.url = self._run("hub", "--nats", self._nats_url, *listen).read_line()
        self._run("host", "--nats", self._nats_url, "--name", "alpha", *work)
        wait_until(lambda: any(h["online"] for h in self.get("/v1/hosts")["hosts"]))

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        with ExitStack() as stopping:
            while self._servers:
                stopping.callback(self._servers.pop(0).stop, how)

    def _run(self, *arguments: str) -> Process:
        command = [PROGRAMS / "turnwire", *arguments, "--log", "text"]
        self._servers.append(
            Process(list(map(str, command)), self._environment, self.root)
        )
        return self._servers[-1]

    def get(self, path: str, **query: Any) -> Any:
        return self.http.get(self.url + path, params=query).raise_for_status().json()

    def post(self, path: str, **body: object) -> Any:
        return self.http.post(self.url + path, json=body).raise_for_status().json()

    def new_session(self, **options: object) -> str:
        cwd = str(self.new_project())
        return str(self.post("/v1/sessions", cwd=cwd, posture="ask", **options)["id"])

    def prompt(self, session: str, text: str) -> str:
        return str(self.post(f"/v1/sessions/{session}/prompts", text=text)["turn"])

    def transcript(self, session: str) -> list[Any]:
        events: list[Any] = []
        while page := self.get(
            f"/v1/sessions/{session}/events", after=events[-1]["seq"] if events else 0
        )["events"]:
            events += page
        return events

    def payloads(self, session: str, kind: str) -> list[Any]:
        return [e["payload"] for e in self.transcript(session) if e["kind"] == kind]

    def new_project(self) -> Path:
        """A repository whose `npm test` leaves the file `tested`."""
        project = self.projects / uuid4().hex
        project.mkdir()
        (project / "package.json").write_text('{"scripts": {"test": "touch tested"}}')
        self.git(project, "init")
        self.git(project, "config", "user.name", "Test")
        self.git(project, "config", "user.email", "test@example.invalid")
        self.git(project, "add", ".")
        self.git(project, "commit", "--message", "Begin")
        return project

    def git(self, project: Path, *arguments: str) -> str:
        command = ["git", "-c", "init.defaultBranch=main", *arguments]
        return subprocess.check_output(
            command, cwd=project, env=self._environment, text=True
        )


def start_nats(root: Path, cleanup: ExitStack) -> str:
    options = f"-js -sd nats -a 127.0.0.1 -p -1 -l nats.log --ports_file_dir {root}"
    nats = Process([os.environ["NATS_SERVER"], *options.split()], {}, root)
    cleanup.callback(nats.stop)
    wait_until(lambda: any(file.stat().st_size for file in root.glob("*.ports")))
    return str(json.loads(next(root.glob("*.ports")).read_text())["nats"][0])


@contextmanager
def deploy(kind: str) -> Iterator[Deployment]:
    with ExitStack() as cleanup:
        # Every writable posture may write under /tmp.
        scratch = TemporaryDirectory(prefix="clients", dir="/var/tmp")
        root = Path(cleanup.enter_context(scratch)).resolve()
        model = Process([PROGRAMS / "turnwire-testkit", "model"], {}, root)
        cleanup.callback(model.stop)
        nats_url = start_nats(root, cleanup) if kind == "hub" else None
        deployment = Deployment(root, model.read_line(), nats_url)
        cleanup.enter_context(deployment.http)
        cleanup.callback(deployment.stop)
        deployment.start()
        yield deployment
