import json

import pytest

from podbake.core.errors import InputError
from podbake.runtime.errors import BadRequest
from podbake.runtime.extraction import Extractor, schema_option
from podbake.runtime.extraction.schema import from_json
from podbake.runtime.extraction.store import SchemaStore
from podbake.runtime.extraction.validation import explain, violations
from podbake.runtime.settings import Settings

MINE = {"name": "mine", "description": "Città", "schema": {"total": "number|null"}}


@pytest.fixture
def store(tmp_path):
    return SchemaStore(tmp_path / "data")


@pytest.fixture
def resolve(tmp_path, model):
    def run(field, **settings):
        extract = {"url": model.url, **settings}
        return Extractor(Settings(data=tmp_path / "data", extract=extract)).resolve(field)

    return run


def test_built_in_schemas_have_upstreams_fields(store):
    assert [(row["name"], row["type"], row["source"]) for row in store.summaries()] == [
        ("generic_document", "template", "builtin"),
        ("invoice", "jsonschema", "builtin"),
        ("italian_sentenza", "template", "builtin"),
    ]
    judgment = store.get("italian_sentenza").body
    assert len(judgment) == 13
    assert list(judgment["parti"]) == [
        "attore_o_ricorrente",
        "convenuto_o_imputato",
        "pubblico_ministero",
    ]


def test_a_users_schema_shadows_a_built_in_until_deleted(store):
    store.save({**MINE, "name": "Invoice"})
    assert store.get("invoice").body == MINE["schema"]
    assert len(store.summaries()) == 3
    store.delete("INVOICE")
    assert "line_items" in store.get("invoice").body["properties"]
    with pytest.raises(BadRequest, match="No schema of yours"):
        store.delete("invoice")


@pytest.mark.parametrize(
    "name", ["../out", "..", ".hidden", "a/b", "a\\b", "a\0", "a\n", "", "x" * 300, "AUTO", 7, None]
)
def test_a_bad_name_touches_no_file(store, tmp_path, name):
    outside = tmp_path / "data" / "out.json"
    outside.parent.mkdir()
    outside.write_text(json.dumps(MINE))
    for use in (
        lambda: store.save({**MINE, "name": name}),
        lambda: store.get(str(name)),
        lambda: store.delete(str(name)),
    ):
        with pytest.raises(BadRequest):
            use()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [outside]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"schema": {}}, "no fields"),
        ({"schema": "text"}, "no fields"),
        ({"type": "xml"}, "has type 'xml'"),
        ({"format": 2}, "has format 2"),
        ({"description": 5}, "not a string"),
        ({"schema": {"properties": {"a": {"type": "text"}}}}, "at /properties/a/type"),
        ({"schema": {"properties": {"a": {"pattern": "("}}}}, "at /properties/a/pattern"),
        ({"schema": {"properties": {"a": {"$ref": "#/$defs/gone"}}}}, "points to nothing"),
        ({"schema": {"title": "t", "$ref": "#/title"}}, "not a schema"),
        ({"schema": {"x": {"type": 5}, "$ref": "#/x"}}, "not a usable"),
        ({"schema": {"x": {"properties": 5}, "$ref": "#/x"}}, "not a usable"),
        ({"schema": {"properties": {"a": {"format": "partita-ivs"}}}}, "mean 'partita-iva'"),
        ({"schema": {"$ref": "#"}}, "back to itself"),
        ({"schema": {"$schema": [], "properties": {}}}, "not a string"),
        ({"type": "jsonschema", "schema": {"type": "string"}}, "an object or an array"),
    ],
)
def test_a_bad_schema_is_refused_and_the_saved_one_kept(store, change, cause):
    store.save(MINE)
    with pytest.raises(BadRequest, match=cause):
        store.save({**MINE, **change})
    assert store.get("mine").body == MINE["schema"]


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_reference_fetches_nothing(store, model, tmp_path, keyword):
    (tmp_path / "other.json").write_text("{}")
    for address in (f"{model.url}/models", (tmp_path / "other.json").as_uri(), "other.json"):
        with pytest.raises(BadRequest, match="nothing is fetched"):
            store.save({**MINE, "schema": {"properties": {"a": {"items": {keyword: address}}}}})
    own = store.save(
        {**MINE, "schema": {"$schema": model.url, "$id": model.url, "required": ["a"]}}
    )
    assert len(violations(own.json_schema, {})) == 1
    assert model.paths == []


def test_local_references_and_fields_named_like_keywords_work():
    schema = from_json(
        {
            "$defs": {"code": {"format": "partita-iva"}},
            "properties": {"$ref": {"$ref": "#/$defs/code"}, "child": {"$ref": "#"}},
            "$schema": "https://json-schema.org/draft/2020-12/schema",
        },
        "test",
    )
    errors = violations(schema.json_schema, {"child": {"$ref": "1"}})
    assert explain(errors) == "/child/$ref: '1' is not a valid partita-iva"


@pytest.mark.timeout(60)
def test_a_pattern_that_backtracks_does_not_hang():
    schema = {"properties": {"a": {"pattern": r"^(\w+\s?)*$"}, "b": {"pattern": "^(?!x)"}}}
    assert len(violations(schema, {"a": "a" * 80 + "!", "b": "x"})) == 2
    assert violations(schema, {"a": "two words", "b": "y"}) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(store, tmp_path, resolve, encoding):
    path = tmp_path / "data" / "ocr_schemas" / "mine.JSON"
    path.parent.mkdir(parents=True)
    text = json.dumps(MINE, indent=2, ensure_ascii=False)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert store.get("mine") == resolve(schema_option(str(path))) == from_json(MINE, "test")


def test_one_broken_file_does_not_hide_the_others(store, tmp_path):
    store.save(MINE)
    (tmp_path / "data" / "ocr_schemas" / "broken.json").write_text('{"a": 1,\n}')
    rows = {row["name"]: row for row in store.summaries()}
    assert "broken.json is not valid JSON" in rows["broken"]["error"]
    assert rows["mine"]["description"] == "Città"
    store.delete("broken")
    assert len(store.summaries()) == 4


@pytest.mark.parametrize(
    ("field", "name", "kind"),
    [
        (None, "auto", "template"),
        ("Generic", "auto", "template"),
        (" invoice ", "invoice", "jsonschema"),
        ('{"a": "string"}', "inline", "template"),
        ('[{"a": "string"}]', "inline", "template"),
        ('\ufeff{"properties": {"a": {}}}', "inline", "jsonschema"),
        ('{"name": "n", "schema": {"a": "string"}}', "n", "template"),
    ],
)
def test_the_forms_of_the_schema_field(resolve, field, name, kind):
    schema = resolve(field)
    assert (schema.name, schema.type) == (name, kind)


def test_an_empty_field_takes_the_default(resolve):
    assert resolve("", default_schema="invoice").name == "invoice"


@pytest.mark.parametrize(
    ("field", "settings", "cause"),
    [
        ("invoce", {}, "Did you mean 'invoice'"),
        ("{", {}, "not valid JSON"),
        ('{"a": NaN}', {}, "not a JSON number"),
        ('{"a": "\\ud800"}', {}, "surrogate"),
        pytest.param("[" * 5000, {}, "levels deep", id="deep"),
        ("auto", {"enabled": False}, "turned off"),
        ("auto", {"url": None}, "PODBAKE_EXTRACT_URL"),
    ],
)
def test_a_request_that_cannot_work_is_refused_before_any_ocr(resolve, field, settings, cause):
    with pytest.raises(BadRequest) as raised:
        resolve(field, **settings)
    assert cause in raised.value.detail


@pytest.mark.parametrize(
    ("hint", "value", "valid"),
    [
        ("number of the judgment", "412/2031", True),
        ("number", "412/2031", False),
        ("Number | null, with tax", "412/2031", False),
        ("number|null the total", "412/2031", False),
        ("date: of birth", "soon", False),
        ("Partita IVA of the seller", "00743110158", False),
        ("partitaIva|null", "00743110158", False),
        ("partita_iva", "00743110157", True),
    ],
)
def test_a_hint_is_a_type_only_where_it_reads_as_one(hint, value, valid):
    schema = from_json({"a": hint}, "test").json_schema
    assert (violations(schema, {"a": value}) == []) is valid


def test_a_missing_schema_file_is_named():
    with pytest.raises(InputError, match=r"gone\.json: No such file"):
        schema_option("gone.json")
