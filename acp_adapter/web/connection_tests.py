"""Tries a provider or a model for the page's test buttons. A failure is reported as an outcome, with status 200."""

from pathlib import Path

from anyio.to_thread import run_sync

from acp_adapter.errors import Failure
from acp_adapter.gateway.probe import probe
from acp_adapter.jsontext import Json
from acp_adapter.providers.listing import LISTING_SECONDS, model_names
from acp_adapter.sessions.main_agent import session_tools
from acp_adapter.tools.builtin import BUILTIN
from acp_adapter.web.draft import DraftConfig
from acp_adapter.web.redact import without_url_secrets

# The warnings themselves quote what a server printed, which may be its hidden arguments.
_MCP_WARNING = "Some MCP tools were left out; `acp-adapter check --live` says why."


async def _provider(draft: DraftConfig, name: str, config_path: Path) -> Json:
    """Lists its models, which costs nothing."""
    url = ""
    try:
        endpoint = draft.endpoint(name)
        url = endpoint.base_url
        models = await model_names(endpoint)
    except TimeoutError:
        return _outcome(False, f"No answer in {LISTING_SECONDS} s")
    except Failure as failure:
        return _outcome(False, without_url_secrets(str(failure), url))
    return _outcome(True, f"Connected. Models on offer: {len(models)}.") | {"models": models}


async def _model(draft: DraftConfig, name: str, config_path: Path) -> Json:
    try:
        binding = await run_sync(draft.binding, name)  # It may load the catalog of prices.
    except Failure as failure:
        return _outcome(False, str(failure))
    warnings: list[str] = []
    tools = [tool.spec for tool in BUILTIN]  # Until the config is whole, there is no pool to describe in Agent.
    if draft.can_start_session:
        tools = await session_tools(draft.settings, config_path, draft.saved_mcp_servers, warnings.append)
    [found] = await probe([binding], tools)
    parts = (f"Answered in {found.seconds:.1f} s." if found.ok else "", found.detail, _MCP_WARNING if warnings else "")
    return _outcome(found.ok, without_url_secrets(" ".join(filter(None, parts)), binding.endpoint.base_url))


def _outcome(ok: bool, message: str) -> Json:
    return {"ok": ok, "message": message}


CONNECTION_TESTS = {"provider": _provider, "model": _model}
