"""The routes under /api/v1. Work on the file or the database runs in a thread, so that a lock stalls nobody else."""

import json
import os
from typing import get_args
from urllib.parse import unquote

import msgspec
from anyio.to_thread import run_sync
from msgspec.structs import asdict
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from acp_adapter.config.problems import ConfigInvalid
from acp_adapter.config.schema import HookEvent, Mode, ModelConfig, type_in
from acp_adapter.config.spelling.places import NAMED_TABLES, URL_VARIABLES
from acp_adapter.config.spelling.view import as_written, view_of
from acp_adapter.config.tables import Rename
from acp_adapter.costs.period import read_period
from acp_adapter.errors import Failure
from acp_adapter.jsontext import Json
from acp_adapter.providers.presets import PRESETS, TYPES, Preset
from acp_adapter.settings.source import ConfigSource
from acp_adapter.web.connection_tests import CONNECTION_TESTS
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.edits import add_to_pool, fixes, rename
from acp_adapter.web.json_http import ApiError, bad_request, json_body, reply
from acp_adapter.web.patches import PatchedConfig
from acp_adapter.web.redact import Form, public
from acp_adapter.web.resolved import resolved

_MOST_DAYS = 3660


def api(source: ConfigSource) -> Starlette:
    handlers = _Handlers(source)
    routes = [
        Route("/config", handlers.read),
        Route("/config", handlers.save, methods=["POST"]),
        Route("/models", handlers.models),
        Route("/usage", handlers.usage),
        Route("/about", handlers.about),
        Route("/preview", handlers.preview, methods=["POST"]),
        Route("/test/{kind}", handlers.test, methods=["POST"]),
        Route("/edits/rename", handlers.rename, methods=["POST"]),
        Route("/edits/add-to-pool", handlers.add_to_pool, methods=["POST"]),
    ]
    expected = (Failure, HTTPException, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(expected, _explain))


class _Handlers:
    """The routes that work on the config. With `?form` in the address, they work on the page's view of it."""

    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self._form = Form()

    def read(self, request: Request) -> Response:
        return self._show(request, self._source.data())

    async def save(self, request: Request) -> Response:
        return await run_sync(self._save, request, await json_body(request))

    def models(self, request: Request) -> Response:
        return reply({"items": self._draft(request, {}).models()})

    def usage(self, request: Request) -> Response:
        days = request.query_params.get("days", "365")
        if not (days.isdecimal() and len(days) < 5 and 1 <= int(days) <= _MOST_DAYS):
            raise bad_request(f"days should be a whole number from 1 to {_MOST_DAYS}")
        return reply(read_period(self._source, int(days)).as_json())

    async def about(self, _: Request) -> Response:
        presets = [_preset(preset) for preset in PRESETS.values()]
        protocols = get_args(type_in(ModelConfig, "protocol"))
        documented = {"path": str(self._source.path), "presets": presets, "provider_types": list(TYPES)}
        choices = {"protocols": protocols, "modes": get_args(Mode), "hook_events": get_args(HookEvent)}
        return reply(documented | choices | {"named_tables": NAMED_TABLES, "url_variables": URL_VARIABLES})

    async def preview(self, request: Request) -> Response:
        return reply(await run_sync(self._preview, request, await json_body(request)))

    async def test(self, request: Request) -> Response:
        kind = request.path_params["kind"]
        if kind not in CONNECTION_TESTS:
            raise HTTPException(404)
        draft, [name] = await self._draft_and_texts(request, "name")
        subject = self._form.digest(draft.tested_settings(f"{kind}s", name))
        return reply(await CONNECTION_TESTS[kind](draft, name, self._source.path) | {"subject": subject})

    async def rename(self, request: Request) -> Response:
        draft, [section, old, new] = await self._draft_and_texts(request, "section", "name", "to")
        return reply(await run_sync(rename, draft, section, old, new))

    async def add_to_pool(self, request: Request) -> Response:
        draft, [kind, name] = await self._draft_and_texts(request, "kind", "name")
        return reply(await run_sync(lambda: add_to_pool(draft, name, is_slot=kind == "slot")))

    async def _draft_and_texts(self, request: Request, *fields: str) -> tuple[DraftConfig, list[str]]:
        body = await json_body(request)
        texts, patch = [body[field] for field in fields if isinstance(body.get(field), str)], body.get("patch", {})
        if len(texts) < len(fields) or not isinstance(patch, dict):
            raise bad_request(f'The body should hold text for {", ".join(fields)}, and may hold a "patch" object')
        return await run_sync(self._draft, request, patch), texts

    def _draft(self, request: Request, posted: Json, stored: Json | None = None) -> DraftConfig:
        stored = self._source.data() if stored is None else stored
        if request.headers.get("if-match") not in (None, "", "*", self._revision(stored)):
            raise ApiError(412, "CONFIG_CHANGED", "The config has changed since it was read; read it again")
        if "form" not in request.query_params:
            patched = PatchedConfig(posted, stored)
            return DraftConfig(stored, patched.result, patched.problems)
        _, hidden = self._form.show(stored)
        patched = PatchedConfig(posted, view_of(stored), hidden)
        return DraftConfig(stored, as_written(patched.result, stored, _renames(request)), patched.problems)

    def _preview(self, request: Request, posted: Json) -> Json:
        draft = self._draft(request, posted)
        if "form" not in request.query_params:
            return draft.preview()
        problems = [asdict(problem) | {"fixes": fixes(problem, draft.view)} for problem in draft.problems]
        return draft.preview() | resolved(draft, self._form.digest) | {"problems": problems}

    def _save(self, request: Request, posted: Json) -> Response:
        def change(stored: Json) -> Json:
            draft = self._draft(request, posted, stored)
            if draft.problems_of_the_change:
                raise ConfigInvalid(self._source.path, draft.problems_of_the_change)
            return draft.data

        try:
            return self._show(request, self._source.replace(change, renames=_renames(request)))
        except ConfigInvalid as invalid:
            raise _invalid("VALIDATION_FAILED", invalid) from None

    def _show(self, request: Request, data: Json) -> Response:
        shown = self._form.show(data)[0] if "form" in request.query_params else public(data)
        return reply(shown, headers={"ETag": self._revision(data)})

    def _revision(self, data: Json) -> str:
        """The order of keys is left out, since a save gives them in another order than the file may have."""
        return f'"{self._form.digest(json.dumps(data, sort_keys=True, default=repr))}"'


def _renames(request: Request) -> list[Rename]:
    """A merge patch cannot tell a rename from a removal and an addition, so the page lists them in a header."""
    try:
        return msgspec.json.decode(unquote(request.headers.get("renames", "[]")), type=list[Rename])
    except msgspec.DecodeError as error:
        raise bad_request(f"The Renames header is faulty: {error}") from None


def _preset(preset: Preset) -> Json:
    return {
        "name": preset.id,
        "type": preset.type,
        "base_url": preset.base_url,
        "key_variable": next(iter(preset.key_variables), None),
        "key_is_set": any(map(os.environ.get, preset.key_variables)),
        "models": list(filter(None, (preset.main_model, preset.cheap_model))),
    }


def _invalid(code: str, invalid: ConfigInvalid) -> ApiError:
    return ApiError(422, code, str(invalid.problems[0]), invalid.problems)


async def _explain(_: Request, error: Exception) -> Response:
    match error:
        case ApiError():
            return error.response()
        case ConfigInvalid():
            return _invalid("CONFIG_INVALID", error).response()
        case HTTPException():
            return ApiError(error.status_code, "NO_SUCH_ROUTE", error.detail).response()
        case _:
            return ApiError(500, "FAILED", str(error)).response()
