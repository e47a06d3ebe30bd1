from collections.abc import Iterator
from contextlib import contextmanager

import httpx


class TurnwireError(Exception):
    """A call that was refused or that failed. `status` is 0 if there was no reply."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def is_transient(error: TurnwireError) -> bool:
    """Whether the same request may well succeed later."""
    # `engine_failed` is a 502 too, but the server is there and has given its answer.
    return error.code == "connection_failed" or (
        error.status in (502, 503, 504) and error.code != "engine_failed"
    )


def connection_failed(detail: str) -> TurnwireError:
    return TurnwireError(0, "connection_failed", f"the connection failed: {detail}")


@contextmanager
def connection_errors() -> Iterator[None]:
    """Turns the network's faults into ours. A bad URL is not one of them."""
    try:
        yield
    except (
        httpx.NetworkError,
        httpx.ProxyError,
        httpx.RemoteProtocolError,
        httpx.TimeoutException,
    ) as cause:
        raise connection_failed(str(cause) or type(cause).__name__) from cause


def refusal(response: httpx.Response) -> TurnwireError:
    """The error in the body of a reply, which may be a proxy's."""
    try:
        error = response.json()["error"]
        return TurnwireError(response.status_code, error["code"], error["message"])
    except (ValueError, KeyError, TypeError):
        message = f"the reply (HTTP {response.status_code}) is not one of turnwire's"
        return TurnwireError(response.status_code, "unexpected_reply", message)
