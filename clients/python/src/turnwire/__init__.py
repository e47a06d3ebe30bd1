"""A typed client for `turnwire serve` and `turnwire hub`."""

from . import types
from ._async.client import AsyncClient
from ._async.feed import AsyncFeed
from ._error import TurnwireError
from ._sync.client import Client
from ._sync.feed import Feed

__all__ = ["AsyncClient", "AsyncFeed", "Client", "Feed", "TurnwireError", "types"]
