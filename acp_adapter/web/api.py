"""The routes under /api/v1. Work on the file or the database runs in a thread, so that a lock stalls nobody else."""

import hmac
import os
import secrets

from anyio.to_thread import run_sync
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from acp_adapter.config.problems import ConfigInvalid, Problem
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.providers.presets import PRESETS, TYPES, Preset
from acp_adapter.settings.source import ConfigSource
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.exchange import Refusal, bad_request, json_body, reply
from acp_adapter.web.patches import SafePatch
from acp_adapter.web.probes import PROBES
from acp_adapter.web.redact import public
from acp_adapter.web.usage import usage_over

_MOST_DAYS = 3660


def api(source: ConfigSource) -> Starlette:
    handlers = _Handlers(source)
    routes = [
        Route("/config", handlers.read),
        Route("/config", handlers.save, methods=["POST"]),
        Route("/models", handlers.models),
        Route("/usage", _usage),
        Route("/about", handlers.about),
        Route("/preview", handlers.preview, methods=["POST"]),
        Route("/test/{kind}", handlers.test, methods=["POST"]),
    ]
    expected = (Failure, HTTPException, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(expected, _explain))


class _Handlers:
    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self._salt = secrets.token_bytes()

    def read(self, _: Request) -> Response:
        return self._show(self._source.data())

    async def save(self, request: Request) -> Response:
        return await run_sync(self._save, await json_body(request), request.headers.get("if-match"))

    def models(self, _: Request) -> Response:
        return reply({"items": self._draft({}).models()})

    async def about(self, _: Request) -> Response:
        presets = [_preset(preset) for preset in PRESETS.values()]
        return reply({"path": str(self._source.path), "presets": presets, "provider_types": list(TYPES)})

    async def preview(self, request: Request) -> Response:
        patch = await json_body(request)
        return reply(await run_sync(lambda: self._draft(patch).preview()))

    async def test(self, request: Request) -> Response:
        if not (probe := PROBES.get(request.path_params["kind"])):
            raise HTTPException(404)
        body = await json_body(request)
        name, patch = body.get("name"), body.get("patch", {})
        if not (isinstance(name, str) and isinstance(patch, dict)):
            raise bad_request('The body should hold a "name", and may hold a "patch" object')
        return reply(await probe(await run_sync(self._draft, patch), name))

    def _draft(self, patch: Json) -> DraftConfig:
        return DraftConfig(self._source.data(), patch)

    def _save(self, posted: Json, expected: str | None) -> Response:
        def make_patch(data: Json) -> Json:
            if expected and expected not in ("*", self._revision(data)):
                raise Refusal(412, "CONFIG_CHANGED", "The config has changed since it was read; read it again")
            safe = SafePatch(posted, data)
            if safe.problems:
                raise ConfigInvalid(self._source.path, safe.problems)
            return safe.patch

        try:
            return self._show(self._source.update(make_patch))
        except ConfigInvalid as invalid:
            raise _invalid("VALIDATION_FAILED", invalid.problems) from None

    def _show(self, data: Json) -> Response:
        return reply(public(data), headers={"ETag": self._revision(data)})

    def _revision(self, data: Json) -> str:
        """Salted, so that it cannot confirm a guess at a secret."""
        return f'"{hmac.digest(self._salt, repr(data).encode(), "sha256").hex()}"'


def _usage(request: Request) -> Response:
    days = request.query_params.get("days", "365")
    if not (days.isdecimal() and len(days) < 5 and 1 <= int(days) <= _MOST_DAYS):
        raise bad_request(f"days should be a whole number from 1 to {_MOST_DAYS}")
    return reply(usage_over(int(days)))


def _preset(preset: Preset) -> Json:
    return {
        "name": preset.id,
        "type": preset.type,
        "base_url": preset.base_url,
        "key_variable": next(iter(preset.key_variables), None),
        "key_is_set": any(map(os.environ.get, preset.key_variables)),
        "models": list(filter(None, (preset.main_model, preset.cheap_model))),
    }


def _invalid(code: str, problems: tuple[Problem, ...]) -> Refusal:
    return Refusal(422, code, str(problems[0]), problems)


async def _explain(_: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return error.response()
        case ConfigInvalid():
            return _invalid("CONFIG_INVALID", error.problems).response()
        case HTTPException():
            return Refusal(error.status_code, "NO_SUCH_ROUTE", error.detail).response()
        case _:
            return Refusal(500, "FAILED", str(error)).response()
