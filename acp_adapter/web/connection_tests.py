"""Tries a provider or a model for the page's test buttons. A failure is reported as an outcome, with status 200."""

from contextlib import aclosing

import anyio
from anyio.to_thread import run_sync

from acp_adapter.errors import Failure
from acp_adapter.gateway.probe import probe
from acp_adapter.jsontext import Json
from acp_adapter.providers.transport import Transport
from acp_adapter.tools.builtin import BUILTIN
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.redact import without_url_secrets

_LISTING_SECONDS = 20


async def _provider(draft: DraftConfig, name: str) -> Json:
    """Lists its models, which costs nothing."""
    url = ""
    try:
        endpoint = draft.endpoint(name)
        url = endpoint.base_url
        async with aclosing(Transport()) as transport:
            with anyio.fail_after(_LISTING_SECONDS):
                models = await transport.list_models(endpoint)
    except TimeoutError:
        return _outcome(False, f"No answer in {_LISTING_SECONDS} s")
    except Failure as failure:
        return _outcome(False, without_url_secrets(str(failure), url))
    return _outcome(True, f"Connected. Models on offer: {len(models)}.") | {"models": models}


async def _model(draft: DraftConfig, name: str) -> Json:
    try:
        binding = await run_sync(draft.binding, name)  # It may load the catalog of prices.
    except Failure as failure:
        return _outcome(False, str(failure))
    [found] = await probe([binding], [tool.spec for tool in BUILTIN])
    detail = without_url_secrets(found.detail, binding.endpoint.base_url)
    return _outcome(found.ok, f"Answered in {found.seconds:.1f} s." if found.ok else detail)


def _outcome(ok: bool, message: str) -> Json:
    return {"ok": ok, "message": message}


CONNECTION_TESTS = {"provider": _provider, "model": _model}
