"""OpenAPI 3 and Swagger 2 documents as operations.

utcp-http's converter drops operations with no id and several kinds of body, leaves nested
references dangling, and ignores relative servers and Swagger's host.
"""

import re
from typing import Any

from yarl import URL

from talkpipe_agents.core.errors import SetupError
from talkpipe_agents.core.text import one_line
from talkpipe_agents.tools.schemas import Schema, json_types
from talkpipe_agents.tools.sources.utcp import official
from talkpipe_agents.tools.sources.utcp.catalogue import Catalogue
from talkpipe_agents.tools.sources.utcp.credentials import Credentials
from talkpipe_agents.tools.sources.utcp.documents import Document, dereferenced, every_entry
from talkpipe_agents.tools.sources.utcp.operations import (
    FORM,
    MULTIPART,
    PLACEHOLDER,
    HttpOperation,
    Parameter,
    check_destination,
    is_json,
    origin_of,
)
from talkpipe_agents.tools.sources.utcp.variables import Variables

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_NOTES: tuple[str, ...] = ("description", "example", "examples")
_PLACES = ("path", "query", "header", "cookie")
# These decide where a request goes, as whom and how it is read, so no model sets them.
_RESERVED_HEADERS = re.compile(
    r"accept|authorization|content-(type|length)|host|transfer-encoding|x-(http-)?method(-override)?",
    re.IGNORECASE,
)
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "pipes": "|", "tsv": "\t"}


class OpenApi:
    def __init__(
        self,
        document: Document,
        address: URL | None,
        base_url: str | None,
        auth_tools: Any,
        variables: Variables,
    ) -> None:
        """`address` is where the document was fetched from."""
        self._document = document
        self._address = address
        self._base_url = base_url
        self._variables = variables
        self._credentials = Credentials(document, auth_tools, variables, address)

    def add_to(self, catalogue: Catalogue) -> None:
        paths = self._document.get("paths") or {}
        if not any(isinstance(item, dict) and _has_servers(item) for item in paths.values()):
            self._server(self._document)  # one error, in place of a warning for each operation
        for path, item in every_entry(paths):
            if str(path).startswith("x-"):
                continue
            with catalogue.converting(str(path)):
                item = dereferenced(self._document, item)
                for method, spec in every_entry(item or {}):
                    if method.lower() in _METHODS:
                        with catalogue.converting(_title(method, path, spec)):
                            self._add(catalogue, path, item, method, spec)

    def _add(
        self, catalogue: Catalogue, path: str, item: Document, method: str, spec: Document
    ) -> None:
        if method.lower() == "trace":
            raise SetupError("A TRACE request echoes credentials, so it is never offered.")
        name = route = "_".join(re.findall(r"[^\W_]+", f"{method.lower()} {path}"))
        if spec.get("operationId"):
            name = str(spec["operationId"])
        if name in catalogue.entries:
            renamed = f"{name}_{len(catalogue.entries)}" if route in catalogue.entries else route
            catalogue.warn(name, f"names two operations. The later is '{one_line(renamed, 80)}'.")
            name = renamed
        server = self._server(spec, item, self._document)
        operation = HttpOperation(method.upper(), f"{server.rstrip('/')}/{path.lstrip('/')}")
        operation.auth, operation.missing_credentials = self._credentials.of(spec, server)
        inputs = _Inputs(self._document, operation)
        inputs.read(item, spec)
        texts = dict.fromkeys(str(spec.get(key) or "") for key in ("summary", "description"))
        description = " ".join(_as_sentence(text) for text in texts if text.strip())
        description = description or f"{method.upper()} {path}"
        catalogue.add(name, description, inputs.schema, self._document, operation)

    def _server(self, *levels: Document) -> str:
        if self._base_url:
            check_destination(self._base_url)
            return self._base_url
        server = next((level["servers"][0] for level in levels if level.get("servers")), None)
        server = server or {"url": self._swagger_server()}
        defaults = {
            name: str(variable["default"])
            for name, variable in (server.get("variables") or {}).items()
        }
        url = self._variables.fill(server["url"], "url")
        url = PLACEHOLDER.sub(lambda match: defaults.get(match[1], match[0]), url)
        if not re.match(r"\w+://", url):
            if self._address is None:
                raise SetupError(
                    f"The document gives its server only as '{one_line(url)}'. Add 'base_url', the "
                    "API's whole address, to the manual's template."
                )
            url = str(self._address.with_query(None).join(URL(url)))
        check_destination(url, self._address)
        return url

    def _swagger_server(self) -> str:
        path = self._document.get("basePath") or "/"
        if not (host := self._document.get("host")):
            return path
        schemes = self._document.get("schemes") or [(self._address or URL()).scheme or "https"]
        return f"{'https' if 'https' in schemes else schemes[0]}://{host}{path}"


class _Inputs:
    """Fills in an operation's parameters, and builds the schema of its arguments."""

    def __init__(self, document: Document, operation: HttpOperation) -> None:
        self._document = document
        self._operation = operation
        self.schema: Schema = {"type": "object", "properties": {}, "required": []}

    def read(self, item: Document, spec: Document) -> None:
        listed = [*(item.get("parameters") or ()), *(spec.get("parameters") or ())]
        declared = {(p["in"], str(p["name"])): p for p in map(self._resolved, listed)}
        url = self._operation.url
        for name in PLACEHOLDER.findall(url.removeprefix(origin_of(url))):
            declared.setdefault(("path", name), {"in": "path", "name": name})
        if body := self._resolved(spec.get("requestBody")) or self._swagger_body(spec, declared):
            self._add_body(body)
        for (place, name), parameter in declared.items():
            if place in _PLACES and not self._is_ours(place, name):
                self._add_parameter(place, name, parameter)
            elif place not in (*_PLACES, "body", "formData"):
                raise SetupError(
                    f"Its parameter '{one_line(name, 80)}' is in '{one_line(place, 80)}', which is "
                    "not supported."
                )

    def _resolved(self, node: Any) -> Any:
        return dereferenced(self._document, node)

    def _is_ours(self, place: str, name: str) -> bool:
        return (place == "header" and _RESERVED_HEADERS.fullmatch(name) is not None) or any(
            (auth.location, auth.var_name.lower()) == (place, name.lower())
            for auth in self._operation.auth
            if isinstance(auth, official.ApiKeyAuth)
        )

    def _add_parameter(self, place: str, name: str, spec: Document) -> None:
        content = next(iter((spec.get("content") or {}).values()), None)
        # Swagger 2 writes the schema's keywords on the parameter itself.
        schema = (content or spec).get("schema", spec)
        style = spec.get("style") or spec.get("collectionFormat")
        if style in ("matrix", "label"):
            raise SetupError(f"The '{style}' style of '{one_line(name, 80)}' is not supported.")
        default_style = "csv" if "swagger" in self._document else "form"
        repeats = spec.get("explode", (style or default_style) in ("form", "multi", "deepObject"))
        members = "json" if content else "deep" if style == "deepObject" else None
        if not members and place == "query" and repeats and self._is_object(schema):
            members = "flat"
        separator = None if repeats else _SEPARATORS.get(str(style), ",")
        notes = {key: spec[key] for key in _NOTES if key in spec}
        self._add(
            Parameter(name, place, separator, members),
            {"allOf": [schema], **notes},
            place == "path" or spec.get("required"),
        )

    def _is_object(self, schema: Any) -> bool:
        try:
            return "object" in json_types(self._resolved(schema))
        except SetupError:  # reported when the schema is compacted
            return False

    def _add_body(self, body: Document) -> None:
        content = body.get("content") or {"application/json": {}}
        media = min(content, key=lambda m: (not is_json(m), m != FORM, m != MULTIPART))
        schema = (content[media] or {}).get("schema") or {}
        if "*" in media:
            media = "application/json"
        if media == MULTIPART:
            self._operation.file_fields = frozenset(
                name
                for name, part in self._resolved(schema).get("properties", {}).items()
                if any(part.get(key) in ("binary", "file") for key in ("format", "type"))
                or "contentEncoding" in part
            )
        elif not is_json(media) and not media.startswith(FORM):
            schema = {"type": "string", "description": f"The body, as {media}."}
        self._operation.content_type = media
        notes = {"description": body["description"]} if body.get("description") else {}
        self._add(Parameter("body", "body"), {"allOf": [schema], **notes}, body.get("required"))

    def _swagger_body(self, spec: Document, declared: dict[tuple[str, str], Any]) -> Any:
        """Swagger 2's body and form parameters, as OpenAPI 3 writes them."""
        consumes = spec.get("consumes") or self._document.get("consumes") or ["application/json"]
        for (place, _), body in declared.items():
            if place == "body":
                return body | {"content": {m: {"schema": body.get("schema")} for m in consumes}}
        fields = {name: spec for (place, name), spec in declared.items() if place == "formData"}
        if not fields:
            return None
        required = [name for name, field in fields.items() if field.get("required")]
        schema = {"type": "object", "properties": fields, "required": required}
        media = MULTIPART if MULTIPART in consumes else FORM
        return {"required": bool(required), "content": {media: {"schema": schema}}}

    def _add(self, parameter: Parameter, schema: Schema, required: Any) -> None:
        # Providers refuse argument names such as `$top` and `filter[name]`.
        argument = re.sub(r"[^A-Za-z0-9_.-]+", "_", parameter.name.strip("$[]"))[:56] or "_"
        while argument in self._operation.parameters:
            argument += f"_{parameter.place}"
        self._operation.parameters[argument] = parameter
        self.schema["properties"][argument] = schema
        if required:
            self.schema["required"].append(argument)


def _has_servers(item: Document) -> bool:
    return any(isinstance(level, dict) and "servers" in level for level in (item, *item.values()))


def _title(method: str, path: str, spec: Any) -> str:
    named = isinstance(spec, dict) and spec.get("operationId")
    return f"{named} ({method.upper()} {path})" if named else f"{method.upper()} {path}"


def _as_sentence(text: str) -> str:
    text = text.strip()
    return text + "." if text[-1].isalnum() else text
