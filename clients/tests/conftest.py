from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from deployment import TOKEN, Deployment, deploy
from driver import DRIVERS, Connect, Driver
from proxy import Proxy


@pytest.fixture(scope="session", params=["serve", "hub"])
def server(request: pytest.FixtureRequest) -> Iterator[Deployment]:
    with deploy(request.param) as deployment:
        yield deployment


@pytest.fixture
def proxy(server: Deployment) -> Iterator[Proxy]:
    with Proxy(server.url) as proxy:
        yield proxy
        proxy.shutdown()
    assert not proxy.faults, "the client did not meet every fault"


@pytest.fixture(params=DRIVERS)
def language(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def connect(server: Deployment) -> Iterator[Connect]:
    """Starts drivers. In the end each must exit by itself, so it has left nothing open."""
    drivers: list[Driver] = []
    with ExitStack() as cleanup:

        def connect(
            language: str, url: str = server.url, token: str = TOKEN, **settings: float
        ) -> Driver:
            drivers.append(Driver(language, url, token, **settings))
            cleanup.callback(drivers[-1].process.stop)
            return drivers[-1]

        yield connect
        for driver in drivers:
            driver.process.close_stdin()
            assert driver.process.wait() == 0


@pytest.fixture
def client(connect: Connect, language: str) -> Driver:
    return connect(language)
