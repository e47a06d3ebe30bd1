from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from ._error import TurnwireError, refusal


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, Any] = field(default_factory=dict)
    body: object = None
    owner: str | None = None
    retries: bool = False
    """Whether sending it twice is harmless."""

    def for_httpx(self, accept: str) -> dict[str, Any]:
        owner = {"Turnwire-Owner": self.owner} if self.owner else {}
        return {
            "method": self.method,
            "url": self.path,
            "params": {k: v for k, v in self.query.items() if v is not None},
            "json": self.body,
            "headers": {"Accept": accept, **owner},
        }


def path(template: str, *ids: str) -> str:
    """Fills in a path, and keeps each value within its segment."""
    for id in ids:
        # No escape keeps these from naming another route.
        if id in ("", ".", ".."):
            raise TurnwireError(0, "invalid_input", f'"{id}" is not an id')
    return template.format(*(quote(id, safe="") for id in ids))


def is_success(response: httpx.Response, media_type: str) -> bool:
    given: str = response.headers.get("Content-Type", "")
    return response.is_success and given.startswith(media_type)


def read_reply(response: httpx.Response) -> Any:
    if response.status_code == 204:
        return None
    if is_success(response, "application/json"):
        return response.json()
    if is_success(response, "text/plain"):
        return response.text
    raise refusal(response)
