"""The gateway's command."""


def gateway() -> None:
    """Take events and decision requests over HTTP."""
    import asyncio

    from streams.service import monitored, serve
    from tutorloop.settings import load_settings

    settings = load_settings()

    async def run(stop: asyncio.Event) -> None:
        async with monitored(lambda: True, settings.listen, settings.gateway_port):
            await stop.wait()

    serve(run)
