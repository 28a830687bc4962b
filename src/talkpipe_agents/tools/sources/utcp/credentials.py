"""Which credentials each operation of an OpenAPI document is sent with."""

import re
from typing import Any

from yarl import URL

from talkpipe_agents.core.secrets import remember_secret
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.sources.utcp.documents import Document, dereferenced
from talkpipe_agents.tools.sources.utcp.operations import check_destination
from talkpipe_agents.tools.sources.utcp.variables import Variables


class Credentials:
    def __init__(
        self, document: Document, auth_tools: Any, variables: Variables, named_by: URL | None
    ) -> None:
        self._document = document
        self._auth_tools = auth_tools
        self._variables = variables
        self._named_by = named_by
        self._schemes = (
            (document.get("components") or {}).get("securitySchemes")
            or document.get("securityDefinitions")
            or {}
        )

    def of(self, operation: Document, server: str) -> tuple[tuple[Any, ...], str]:
        """UTCP auth models; or none, and what to set if the server then refuses."""
        alternatives = operation.get("security", self._document.get("security")) or []
        # A document with no schemes does not say which operations need the key.
        if self._auth_tools and (any(alternatives) or not self._schemes):
            return (self._auth_tools,), ""
        wanted: list[str] = []
        for schemes in filter(None, alternatives):
            unset: list[str] = []
            auth = tuple(self._auth(name, schemes[name], server, unset) for name in schemes)
            if not unset:
                return auth, ""
            wanted = wanted or unset
        names = " and ".join(dict.fromkeys(map(self._variables.full_name, wanted)))
        return (), names and f"Set {names}, or give the manual 'auth_tools'."

    def _auth(self, name: str, scopes: Any, server: str, unset: list[str]) -> Any:
        def variable(*names: str) -> str:
            # utcp-http numbers its variables by operation. Here the first serves them all.
            for candidate in (*names, f"{names[-1]}_0"):
                if value := self._variables.get(candidate):
                    if candidate.removesuffix("_0") not in ("USERNAME", "CLIENT_ID"):
                        remember_secret(value)
                    return value
            unset.append(names[-1])
            return ""

        scheme = dereferenced(self._document, self._schemes.get(name, {}))
        kind = str(scheme.get("scheme") or scheme.get("type")).lower()
        if kind == "basic":
            return official.BasicAuth(username=variable("USERNAME"), password=variable("PASSWORD"))
        token_url = (scheme.get("flows", {}).get("clientCredentials") or scheme).get("tokenUrl")
        if token_url and any(map(self._variables.get, ("CLIENT_ID", "CLIENT_ID_0"))):
            token_url = str(URL(server).join(URL(token_url)))
            check_destination(token_url, self._named_by)
            return official.OAuth2Auth(
                token_url=token_url,
                client_id=variable("CLIENT_ID"),
                client_secret=variable("CLIENT_SECRET"),
                scope=" ".join(scopes or ()) or None,
            )
        key = variable(re.sub(r"\W", "_", name, flags=re.ASCII), "API_KEY")
        if kind == "apikey":
            return official.ApiKeyAuth(api_key=key, var_name=scheme["name"], location=scheme["in"])
        token = key.removeprefix("Bearer ")
        return official.ApiKeyAuth(api_key=f"Bearer {token}", var_name="Authorization")
