"""OpenAPI documents as tools, and the requests that those send."""

import copy
import json
import random
from urllib.parse import unquote, urlsplit

import pytest
from api_server import (  # noqa: F401
    api_fixture,
    config,
    inline,
    openapi,
    operation,
    parameter,
    tools_of,
    use_fixture,
)
from jsonschema import Draft202012Validator
from model_server import call
from support import ROOT

from talkpipe_agents import LLMAgent, SetupError

REAL = ROOT.parent / "shared/data/openapi"
needs_real_documents = pytest.mark.skipif(not REAL.is_dir(), reason="no real documents here")
LIST = {"type": "array", "items": {"type": "integer"}}
OBJECT = {"type": "object"}


def ref(name, kind="schemas"):
    return {"$ref": f"#/components/{kind}/{name}"}


def body(schema, media="application/json"):
    return {"required": True, "content": {media: {"schema": schema}}}


def test_naming_a_manual_grants_only_its_reads(api, server):
    methods = ("get", "head", "post", "put", "patch", "delete")
    given = api.serving(openapi({"/items/{id}": {method: {} for method in methods}}))
    server.plan("Done.")
    list(LLMAgent("m", "openai_chat", utcp=given)(["Go."]))
    assert set(server.requests[0].tools) == {"shop_get_items_id", "shop_head_items_id"}


@pytest.mark.parametrize(
    ("spec", "value", "query"),
    [
        (parameter("v", schema={"type": "boolean"}), True, [("v", "true")]),
        (parameter("v", schema={"type": "integer", "nullable": True}), None, []),
        (parameter("v", schema=LIST), [1, 2], [("v", "1"), ("v", "2")]),
        (parameter("v", schema=LIST, explode=False), [1, 2], [("v", "1,2")]),
        (parameter("v", schema=LIST, style="pipeDelimited"), [1, 2], [("v", "1|2")]),
        (parameter("v", schema=OBJECT), {"a": 1}, [("a", "1")]),
        (parameter("v", schema=OBJECT, style="deepObject"), {"a": 1}, [("v[a]", "1")]),
        (parameter("v", schema={"title": "V"}), {"a": 1}, [("v", '{"a":1}')]),
        (parameter("v", content={"application/json": {"schema": LIST}}), [1], [("v", "[1]")]),
        (parameter("$v"), "x", [("$v", "x")]),
    ],
)
def test_query_values(api, use, spec, value, query):
    result = use(api.serving(openapi(operation(parameters=[spec]))), "shop_op", {"v": value})
    assert (result.status, api.sent[-1].query) == ("success", query)


def test_any_text_stays_in_its_place(api, scripted_model):
    places = {"p": "path", "q": "query", "h": "header", "c": "cookie"}
    parameters = [parameter(name, place) for name, place in places.items()]
    given = api.serving(openapi(operation("/items/{p}/view", parameters=parameters)))
    pieces = [*"/\\.?#&=;%+ :@é{}\n\r", "..", "%2e", "%2F", "${HOME}", "word"]
    generator = random.Random(0)
    calls = [
        {name: "".join(generator.choices(pieces, k=generator.randint(1, 3))) for name in places}
        for _ in range(120)
    ]
    for arguments in calls:
        scripted_model.call("shop_op", **arguments).say("Done.")
    list(LLMAgent(source="scripted", utcp=given)(["Go."] * len(calls)))

    results = scripted_model.tool_results
    made = [call for call, result in zip(calls, results, strict=True) if result.status == "success"]
    assert len(made) > 60
    for arguments, sent in zip(made, api.sent[1:], strict=True):
        _, first, value, last = urlsplit(sent.target).path.split("/")
        assert (first, unquote(value), last) == ("items", arguments["p"], "view")
        assert ".." not in unquote(value).split("/") and ";" not in value
        assert sent.query == [("q", arguments["q"])]
        assert unquote(sent.headers["Cookie"]) == "c=" + arguments["c"]


@pytest.mark.parametrize("value", ["..", ".", "", "../admin", "a\\..\\b"])
def test_a_path_value_cannot_leave_its_operation(api, use, value):
    result = use(api.serving(openapi(operation("/items/{id}"))), "shop_op", {"id": value})
    assert (result.status, len(api.sent)) == ("error", 1)


def test_an_object_cannot_replace_a_bound_value(api, scripted_model):
    parameters = [parameter("owner"), parameter("filter", schema=OBJECT)]
    given = api.serving(openapi(operation(parameters=parameters)))
    scripted_model.call("shop_op", filter={"owner": "b"}).call("shop_op", filter={"n": 1}).say("Ok")
    agent = LLMAgent(source="scripted", utcp=given, field="text", bind={"shop.op.owner": "owner"})
    list(agent([{"text": "Go.", "owner": "a"}]))
    assert [dict(sent.query) for sent in api.sent[1:]] == [{"n": "1", "owner": "a"}]


@pytest.mark.parametrize(
    ("media", "value", "expected"),
    [
        ("application/json", {"a": "é", "b": [1]}, '{"a":"é","b":[1]}'),
        ("application/merge-patch+json", {"a": "x"}, '{"a":"x"}'),
        ("application/x-www-form-urlencoded", {"a": "x&y", "b": [1, 2]}, "a=x%26y&b=1&b=2"),
        ("multipart/form-data", {"a": "x"}, 'name="a"; filename="a"\r\n\r\nx\r\n'),
        ("text/csv", "a,b", "a,b"),
    ],
)
def test_request_bodies(api, use, media, value, expected):
    components = {
        "requestBodies": {"Item": body(ref("Item"), media)},
        "schemas": {
            "Item": {"properties": {"a": {"type": "string", "format": "binary"}, "b": ref("List")}},
            "List": LIST,
        },
    }
    paths = operation(method="post", requestBody=ref("Item", "requestBodies"))
    use(api.serving(openapi(paths, components=components)), "shop_op", {"body": value})
    assert api.sent[-1].headers["Content-Type"].startswith(media)
    assert expected in api.sent[-1].body.decode()


def test_swagger_2(api, use):
    form = [
        {"name": "ids", "in": "query", **LIST},
        {"name": "note", "in": "formData", "type": "string", "required": True},
    ]
    document = {
        "swagger": "2.0",
        "host": api.url.removeprefix("http://"),
        "schemes": ["http"],
        "basePath": "/v2",
        "paths": {
            "/form": {"post": {"parameters": form}},
            "/json": {"put": {"parameters": [parameter("x", "body", {"$ref": "#/definitions/X"})]}},
        },
        "definitions": {"X": LIST},
    }
    use(inline(document), "shop_post_form", {"ids": [1, 2], "body": {"note": "a"}})
    use(inline(document), "shop_put_json", {"body": [1]})
    sent = [(sent.target, sent.body) for sent in api.sent]
    assert sent == [("/v2/form?ids=1%2C2", b"note=a"), ("/v2/json", b"[1]")]


@pytest.mark.parametrize(
    ("servers", "target"),
    [
        ([], "/items"),
        ([{"url": "/v1"}], "/v1/items"),
        ([{"url": "v1/"}], "/v1/items"),
        ([{"url": "/{version}", "variables": {"version": {"default": "v3"}}}], "/v3/items"),
    ],
)
def test_a_relative_server_starts_at_the_documents_address(api, use, servers, target):
    document = openapi(operation(), servers=servers)
    use(api.serving(document), "shop_op")
    assert api.sent[-1].target == target
    with pytest.raises(SetupError, match="Add 'base_url'"):
        tools_of(inline(document))


def test_schemas_are_plain_json_schema(api):
    document = """
paths:
  /items:
    parameters:
      - {name: id, in: query, schema: {type: string}}
    post:
      summary: Add an item
      description: It costs $5.
      parameters:
        - {name: id, in: query, schema: {type: string, enum: [no, 2020-01-01, 1]}}
        - {name: Authorization, in: header, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/Item'}
Base:
  required: [key, on]
  properties:
    key: {type: string, readOnly: true}
    on: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true, title: On}
Item:
  allOf:
    - $ref: '#/Base'
    - properties:
        name: {type: string, pattern: '\\p{L}+'}
        size: {oneOf: [{const: 1}, {const: 2}]}
        parent: {$ref: '#/Item'}
"""
    tool = tools_of(inline(document, base_url=api.url))["shop.post_items"]
    assert tool.description == "Add an item. It costs $5."
    assert tool.schema["properties"] == {
        "id": {"type": "string", "enum": ["no", "2020-01-01", "1"]},
        "body": {
            "type": "object",
            "required": ["on"],
            "properties": {
                "on": {"type": ["number", "null"], "exclusiveMinimum": 0},
                "name": {"type": "string"},
                "size": {"enum": [1, 2]},
                "parent": {"type": "object"},
            },
        },
    }


def test_a_schema_that_would_explode_is_bounded(api):
    schemas = {
        f"S{n}": {"properties": dict.fromkeys("abcdef", ref(f"S{n + 1}"))} for n in range(40)
    }
    paths = operation(method="post", requestBody=body(ref("S0")))
    tool = tools_of(api.serving(openapi(paths, components={"schemas": schemas})))["shop.op"]
    assert 500 < len(json.dumps(tool.schema)) < 8000
    tool.check({"body": {"a": {"a": {"a": {"a": {"a": {}}}}}}})


def test_what_cannot_be_converted_is_reported(api, caplog):
    paths = {
        "/a": {"get": {"operationId": "twice"}, "trace": {}},
        "/b": {"get": {"operationId": "twice"}, "put": "nonsense"},
        "/c": {"get": {"operationId": "split", "parameters": [{"$ref": "other.yaml#/p"}]}},
        "/d": {"post": {"operationId": "loose", "requestBody": body({"$ref": "item.yaml"})}},
    }
    assert set(tools_of(api.serving(openapi(paths)))) == {"shop.twice", "shop.get_b", "shop.loose"}
    warnings = [r.getMessage() for r in caplog.records if r.name == "talkpipe_agents"]
    expected = ["TRACE /a", "'twice' names two", "PUT /b", "other.yaml", "'loose' takes"]
    assert all(words in line for words, line in zip(expected, warnings, strict=True))


def test_a_damaged_document_gives_valid_tools_or_a_report(api, caplog):
    item = {"type": "object", "required": ["a"], "properties": {"a": LIST, "b": ref("Item")}}
    number = {"type": "integer", "minimum": 1, "enum": [1], "pattern": "a", "maxLength": 3}
    spec = {"parameters": [parameter("n", schema=number)], "requestBody": body(ref("Item"))}
    whole = openapi(operation("/a/{id}", "post", **spec), components={"schemas": {"Item": item}})
    junk = [None, True, -1, 1.5, "", "text", [], [None], {}, {"$ref": "#"}, {"allOf": [{}]}]
    generator = random.Random(0)

    def slots(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from slots(node[key])

    for _ in range(300):
        document = copy.deepcopy(whole)
        node, key = generator.choice(list(slots(document)))
        node[key] = generator.choice(junk)
        try:
            tools = tools_of(inline(document, base_url=api.url))
        except SetupError as error:
            assert "'shop'" in str(error) and "\n" not in str(error)
        else:
            Draft202012Validator.check_schema(next(iter(tools.values())).schema)


def real(name, api):
    return config(call_template_type="file", file_path=str(REAL / name), base_url=f"{api.url}/v1")


@needs_real_documents
@pytest.mark.parametrize(
    ("name", "count", "tool", "arguments", "target"),
    [
        ("oai-petstore-expanded.yaml", 4, "find_pet_by_id", {"id": 7}, "/pets/7"),
        (
            "swagger-petstore.yaml",
            19,
            "addPet",
            {"body": {"name": "Rex", "photoUrls": [], "tags": [{"id": 1}]}},
            "/pet",
        ),
        (
            "openlibrary.json",
            11,
            "read_subjects_subjects_subject_json_get",
            {"subject": "love", "details": True},
            "/subjects/love.json?details=true",
        ),
        (
            "discord.json",
            242,
            "create_message",
            {"channel_id": "1", "body": {"content": "Hi", "embeds": [{"title": "T"}]}},
            "/channels/1/messages",
        ),
    ],
)
def test_real_documents(api, use, caplog, name, count, tool, arguments, target):
    tools = tools_of(real(name, api))
    assert len({tool.name for tool in tools.values()}) == count
    assert caplog.text == ""
    for each in tools.values():
        Draft202012Validator.check_schema(each.schema)
        text = json.dumps(each.schema, separators=(",", ":"))
        assert each.description and "$ref" not in text and len(text) <= 6000

    [alias] = [each.alias for each in tools.values() if each.name == f"shop_{tool}"]
    assert use(real(name, api), f"shop_{tool}", arguments, tools=[alias]).status == "success"
    assert api.sent[-1].target == "/v1" + target
    assert json.loads(api.sent[-1].body or "null") == arguments.get("body")


@needs_real_documents
def test_one_open_library_question_takes_two_small_requests(api, server):
    server.plan(call("shop_read_search_json_search_json_get", q="Dune"), "Frank Herbert.")
    agent = LLMAgent("m", "openai_chat", utcp=real("openlibrary.json", api))
    assert list(agent(["Who wrote Dune?"])) == ["Frank Herbert."]
    assert api.sent[0].target == "/v1/search.json?q=Dune"
    assert len(server.requests) == 2
    assert sum(len(json.dumps(seen.body)) for seen in server.requests) < 10_000


def test_null_leaves_an_optional_parameter_out(api, use):
    paths = operation(parameters=[parameter("limit", schema={"type": "integer"})])
    assert use(api.serving(openapi(paths)), "shop_op", {"limit": None}).status == "success"
    assert api.sent[-1].target == "/items"


@pytest.mark.parametrize(
    "document",
    [
        "x: &read {get: {}}\npaths:\n  /a: *read\n  /b:\n  <<: {}\n"
        "  /a: {post: {}, parameters: [{name: n, in: query}]}",
        '{"paths": {"/a": {"get": {}}, /* more */'
        '"/a": {"post": {}, "parameters": [{"name": "n", "in": "query"}]},}}',
    ],
)
def test_a_path_written_twice_keeps_each_operation_with_its_own_parameters(document):
    tools = tools_of(inline(document, base_url="https://a.example"))
    arguments = {name: list(tool.schema["properties"]) for name, tool in tools.items()}
    assert arguments == {"shop.get_a": [], "shop.post_a": ["n"]}


def test_names_in_other_scripts_stay_readable():
    paths = {f"/{n}": {"get": {"operationId": name}} for n, name in enumerate(["订单", "größe"])}
    tools = tools_of(inline(openapi(paths), base_url="https://a.example"))
    assert [tool.name for tool in tools.values()] == ["shop_DingDan", "shop_grosse"]


def test_bind_reaches_into_a_request_body(api, scripted_model):
    fields = {"customer": {"type": "string"}, "item": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    paths = operation(
        method="post", requestBody={"content": {"application/json": {"schema": schema}}}
    )
    scripted_model.call("shop_op", body={"customer": "other", "item": "nut"})
    scripted_model.call("shop_op", body={"item": "nut"}).say("Done.")
    LLMAgent(
        source="scripted",
        utcp=api.serving(openapi(paths)),
        tools=["shop.op"],
        bind={"shop.op.body.customer": "id"},
    ).run({"id": "c-1"})
    assert "body.customer: no such argument" in scripted_model.tool_results[0].text
    assert [json.loads(s.body) for s in api.sent if s.body] == [{"item": "nut", "customer": "c-1"}]
