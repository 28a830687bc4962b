import json

import pytest
from pydantic import AliasChoices, BaseModel, Field, create_model

from talkpipe_agents import LLMAgent, SetupError


class Triage(BaseModel):
    urgent: bool
    tags: list[str] = []


class Tree(BaseModel):
    title: str
    children: list["Tree"] = []


SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 1}},
    "required": ["n"],
}


def run(output_format, **parameters):
    return LLMAgent(source="scripted", output_format=output_format, **parameters).run("q")


def test_by_the_answer_tool_with_an_invalid_value_sent_back(scripted_model):
    scripted_model.call("Triage", tags=[]).call("Triage", urgent=True, tags='["a"]')
    outcome = run(Triage)
    assert (outcome.value, outcome.stop_reason, outcome.tool_calls) == (
        Triage(urgent=True, tags=["a"]),
        "end_turn",
        0,
    )
    assert "urgent: Field required" in scripted_model.tool_results[0].text


def test_an_answer_beside_other_calls_is_not_taken(scripted_model):
    scripted_model.call("think", thought="x").also_call("Triage", urgent=False).say(
        {"urgent": True}
    )
    assert run(Triage, tools=["think"]).value.urgent


@pytest.mark.parametrize("form", ["mapping", "text", "file"])
def test_a_json_schema_gives_a_plain_dict(scripted_model, tmp_path, form):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA), "utf-16")
    scripted_model.say('{"n": 0}').say('Here you are: {"n": 2}. Anything else?')
    assert run(
        {"mapping": SCHEMA, "text": json.dumps(SCHEMA), "file": "schema.json"}[form]
    ).value == {"n": 2}
    assert "minimum" in scripted_model.prompts[1]


@pytest.mark.parametrize(
    "reply", ['{"n": "x"}', "No idea.", '{"n": 1} or {"n": 2}', '[{"n": 1}]', '{"n": NaN}']
)
def test_a_wrong_shape_never_flows_on(scripted_model, reply):
    scripted_model.say(reply).say(reply).say(reply)
    outcome = run(SCHEMA, max_turns=3)
    assert (outcome.stop_reason, outcome.value, scripted_model.remaining) == (
        "invalid_output",
        None,
        0,
    )


def test_with_no_turn_cap_a_stubborn_model_still_fails(server):
    server.respond = lambda seen: "No idea."
    outcome = LLMAgent("m", "ollama", output_format=SCHEMA, max_turns=0).run("q")
    assert (outcome.stop_reason, outcome.turns) == ("invalid_output", 8)


def test_a_cap_fails_a_typed_item(scripted_model):
    scripted_model.call("think", thought="x")
    outcome = run(Triage, tools=["think"], max_turns=1)
    assert (outcome.stop_reason, outcome.failed) == ("limit_turns", True)


def test_recursive_and_list_shapes(scripted_model):
    scripted_model.call("Tree", title="a", children=[{"title": "b"}]).say("[1, 2]")
    assert run(Tree).value.children[0].title == "b"
    assert run({"type": "array", "items": {"type": "integer"}}).value == [1, 2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (int, "must be a pydantic class"),
        ("no_module:Class", "Cannot import"),
        ({"urgent": "boolean"}, "would accept any value"),
        ({"type": "text"}, "no valid JSON Schema"),
        ({"$ref": "https://example.com/schema"}, "not in it"),
        ("{'type': 'object'}", "not valid JSON"),
        ('{"type": "array", "items": ' * 80 + "{}" + "}" * 80, "64 levels"),
    ],
)
def test_a_bad_format_is_refused_at_once(scripted_model, given, message):
    with pytest.raises(SetupError, match=message):
        LLMAgent(source="scripted", output_format=given)


class AllDefaults(BaseModel):
    urgent: bool = False


@pytest.mark.parametrize(
    "reply",
    [
        '{"error": "I cannot"}',
        '{"properties": {"urgent": true}}',
        "The input {} is empty.",
        '{"urgent": 1e999}',
    ],
)
def test_defaults_do_not_turn_any_object_into_an_answer(scripted_model, reply):
    scripted_model.say(reply)
    assert run(AllDefaults, max_turns=1).stop_reason == "invalid_output"


def test_a_misspelt_key_does_not_leave_a_field_at_its_default(scripted_model):
    class Wood(BaseModel):
        tallest: Tree | None = None

    wrong = {"tallest": {"title": "oak", "Childern": [{"title": "twig"}]}}
    scripted_model.say(wrong).say({"tallest": {"title": "oak", "colour": "green"}})
    assert run(Wood).value == Wood(tallest=Tree(title="oak"))
    assert 'tallest.Childern: the key is spelt "children"' in scripted_model.prompts[1]


def test_prices_are_multiples_of_a_cent(scripted_model):
    scripted_model.say("19.995").say("19.99")
    assert run({"type": "number", "multipleOf": 0.01}).value == 19.99


def test_one_of_some_words_needs_no_quotes(scripted_model):
    scripted_model.say("billing\n")
    assert run({"enum": ["billing", "other"]}).value == "billing"


def test_a_class_in_the_working_folder(scripted_model, tmp_path):
    (tmp_path / "shapes_here.py").write_text("from test_typed_output import Triage")
    scripted_model.say({"urgent": True})
    assert run("shapes_here:Triage").value == Triage(urgent=True)


class Paint(BaseModel):
    color: str = Field("", validation_alias=AliasChoices("color", "colour"))


@pytest.mark.parametrize(
    ("shape", "answer"),
    [
        ({"properties": {"n": {}, "score": {}}, "patternProperties": {"s": {}}}, {"scores": 1}),
        ({"properties": {"n": {}, "item": {}}, "additionalProperties": {}}, {"items": 1}),
        ({"properties": {"n": {}, "address2": {}}}, {"address3": 1}),
        (create_model("Can", n=int, paint=Paint), {"paint": {"colour": "red"}}),
    ],
)
def test_a_key_that_the_format_allows_is_not_called_misspelt(scripted_model, shape, answer):
    scripted_model.say({"n": 1, **answer})
    assert run(shape).stop_reason == "end_turn"


@pytest.mark.parametrize(
    "text",
    [
        'I cannot tell. An answer would look like {"urgent": false}, but I need more.',
        'If it were minor: {"urgent": false}',
        '```json\n{"urgent": false}\n```\nThat is only an example.',
    ],
)
def test_json_inside_words_that_take_it_back_gets_a_re_ask(scripted_model, text):
    scripted_model.say(text).say('{"urgent": true}')
    assert LLMAgent(source="scripted", output_format=Triage).run("q").value.urgent


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("date-time", "next Tuesday", "2027-01-05T09:00:00Z"),
        ("date", "2027-02-30", "2027-02-28"),
        ("email", "the sender", "a@example.com"),
        ("uuid", "17", "3f2b8c1e-7a4d-4e9b-9c55-0d1e2f3a4b5c"),
    ],
)
def test_a_format_is_checked(scripted_model, name, wrong, right):
    schema = {"properties": {"v": {"type": "string", "format": name}}, "required": ["v"]}
    scripted_model.say(json.dumps({"v": wrong})).say(json.dumps({"v": right}))
    assert LLMAgent(source="scripted", output_format=schema).run("q").value == {"v": right}


@pytest.mark.parametrize("leaf", [1, "wrong"])
def test_a_deep_reply_to_a_recursive_union_is_judged(scripted_model, leaf):
    """At this depth, a check that tries each branch at each level would never end."""
    node = {"$ref": "#/$defs/node"}
    branches = [
        {"type": "object", "properties": {"of": node, "op": {"const": op}}, "required": ["op"]}
        for op in "abc"
    ]
    schema = {"properties": {"of": node}, "$defs": {"node": {"oneOf": [{"const": 1}, *branches]}}}
    value = leaf
    for _ in range(40):
        value = {"of": value, "op": "c"}
    scripted_model.say(json.dumps({"of": value})).say('{"of": 1}')
    outcome = LLMAgent(source="scripted", output_format=schema).run("q")
    assert outcome.value == {"of": value if leaf == 1 else 1}
