"""The FetchURL tool. The code that fetches is slow to import, so it is in `web_page` and loads at the first call."""

from acp_adapter.events import Card
from acp_adapter.permissions.access import AccessRequest
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext


class FetchArguments(Arguments):
    url: str


async def _prepare(call_id: str, arguments: FetchArguments, context: ToolContext) -> Action:
    from acp_adapter.tools.web_page import fetch_text, web_url

    def check_redirect(to: str) -> None:
        context.permissions.raise_if_denied([AccessRequest("FetchURL", "fetch", to)], context)

    async def run() -> Outcome:
        text = context.without_keys(await fetch_text(url, check_redirect))
        return Outcome(content=context.clip(text))

    url = web_url(arguments.url)
    return Action(Card(f"Fetch {url}", "fetch"), run, (AccessRequest("FetchURL", "fetch", str(url)),))


FETCH_URL = define("FetchURL", "Get an http(s) URL as text; HTML becomes Markdown.", FetchArguments, _prepare, "reads")
