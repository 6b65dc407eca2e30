"""ACP's sign-in methods. There are no accounts: a connection is signed in when the main model has its key."""

import os
import sys

from acp_adapter.acp.inputs import invalid
from acp_adapter.config.home import home
from acp_adapter.config.problems import AuthRequired, ConfigInvalid
from acp_adapter.jsontext import Json
from acp_adapter.settings.source import ConfigSource
from protocol_schemas import requests

_CONFIG = {
    "id": "config",
    "name": "Use my config",
    "description": "Run `acp-adapter setup` in a terminal, or put a key in config.toml, then choose this.",
}
_SETUP = {
    "id": "setup",
    "name": "Set up a provider",
    "description": "Choose a provider, a key, a main model and a pool.",
}


class Auth:
    """The sign-in state of one connection, and the handlers of ACP's methods for it."""

    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self._signed_out = False

    def methods(self, client: requests.Initialize) -> list[Json]:
        setup: Json = {"type": "terminal", "args": ["setup"]} if client.offers("auth", "terminal") else {}
        if client.offers("_meta", "terminal-auth"):
            # In this extension of Zed's, the command gets none of the arguments or variables that we were started with.
            command = {
                "label": "acp-adapter setup",
                "command": os.path.abspath(sys.argv[0]),
                "args": ["setup", "--config", str(self._source.path)],
                "env": {"ACP_ADAPTER_HOME": str(home())},
            }
            setup["_meta"] = {"terminal-auth": command}
        return [_SETUP | setup, _CONFIG] if setup else [_CONFIG]

    def require(self) -> None:
        if self._signed_out:
            raise AuthRequired(f'This connection is signed out. Your keys are in place: choose "{_CONFIG["name"]}".')

    async def authenticate(self, request: requests.Authenticate) -> None:
        if request.method_id not in (_CONFIG["id"], _SETUP["id"]):
            raise invalid("methodId", f'it must be "{_CONFIG["id"]}"')
        self._source.current()
        self._signed_out = False

    async def logout(self, _: requests.Incoming) -> None:
        self._signed_out = True

    async def status(self, _: requests.Incoming) -> Json:
        try:
            self.require()
            settings = self._source.current()
        except AuthRequired:
            return {"state": "unauthenticated"}
        except ConfigInvalid:
            return {"state": "unknown"}
        endpoint = settings.registry.model(settings.default_model).provider.endpoint()
        return {"state": "authenticated" if endpoint.api_key or endpoint.key_command else "not_required"}
