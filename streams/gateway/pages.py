"""The routes that describe the gateway. Swagger UI is served from its installed package, not from the web."""

import json
from importlib.resources import files

from aiohttp import web

from streams.gateway.schemas import event_schema
from streams.gateway.specs import asyncapi, openapi
from streams.gateway.wire import JSON
from streams.kafka.settings import KafkaSettings

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tutorloop gateway</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"""
_START = 'SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null});'
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page_routes(kafka: KafkaSettings) -> list[web.RouteDef]:
    swagger = files("swagger_ui") / "static"
    documents = {"openapi": openapi(), "asyncapi": asyncapi(kafka), "event.schema": event_schema()}
    return [
        *(_fixed(f"/{name}.json", json.dumps(document, indent=2) + "\n", JSON) for name, document in documents.items()),
        *(_fixed(path, _PAGE, "text/html") for path in ("/", "/docs")),
        _fixed("/docs/start.js", _START, "text/javascript"),
        _fixed("/docs/swagger-ui-bundle.js", (swagger / "swagger-ui-bundle.js").read_text("utf-8"), "text/javascript"),
        _fixed("/docs/swagger-ui.css", (swagger / "swagger-ui.css").read_text("utf-8"), "text/css"),
    ]


def _fixed(path: str, text: str, content_type: str) -> web.RouteDef:
    body = text.encode()

    async def get(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return web.get(path, get)
