"""The route at which a tutor's server gets a token for one student's web page."""

from aiohttp import web
from msgspec import DecodeError, json

from streams.gateway.access import Access
from streams.gateway.student_tokens import Holder, StudentToken, TokenRequest, sign
from streams.gateway.wire import Refusal, json_response, read_json


def minting_routes(access: Access) -> list[web.RouteDef]:
    async def tokens(request: web.Request) -> web.Response:
        grant, secret = access.signer(request)
        try:
            wanted = json.decode(await read_json(request), type=TokenRequest)
        except (DecodeError, UnicodeDecodeError) as error:
            raise Refusal(400, f'send {{"student": ID}}, and `expires_in` in seconds if need be: {error}') from None
        if wanted.study is not None:
            grant.check(wanted.study)
        holder = Holder(str(grant.study), str(wanted.student))
        token = StudentToken(sign(holder, secret, wanted.expires_in), holder.study, holder.student, wanted.expires_in)
        return json_response(token, headers={"Cache-Control": "no-store"})

    return [web.post("/v1/tokens", tokens)]
