"""The gateway's command."""


def gateway() -> None:
    """Take events and decision requests over HTTP. It needs only Kafka."""
    from functools import partial

    from streams.gateway.access import Access
    from streams.gateway.app import run_gateway
    from streams.gateway.relay import Relay
    from streams.service import serve
    from tutorloop.settings import load_settings

    settings = load_settings()
    access, relay = Access(settings, settings.listen), Relay(settings.kafka, settings)
    serve(partial(run_gateway, access, relay, settings.listen, settings.gateway_port))
