"""Never run. Strict mypy passes it only if the package's types catch each mistake."""

from turnwire import AsyncClient, Client


async def mistakes(client: Client, async_client: AsyncClient) -> None:
    client.create_session({"cwd": ".", "posture": "anything"})  # type: ignore[typeddict-item]
    await async_client.list_sessions(status="asleep")  # type: ignore[arg-type]
    client.get_repository()  # type: ignore[call-arg]
    for entry in client.feed():
        if entry["kind"] == "input":
            print(entry["payload"]["status"])  # type: ignore[typeddict-item]
