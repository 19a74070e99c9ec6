"""All that users' programs may rely on, as plain data that is read off the running product."""

import inspect
from pathlib import Path

from typer.main import get_command

import ensue as package
from ensue import models
from ensue.cli import app
from ensue.models import all_models
from ensue.storage import live, model_file
from ensue.workflows.options import READING, SCORING, SPLITTING, option_types
from tests.commands import chain, ensue, frame, lists, write_csv
from tests.server.support import fetched, serving

SNAPSHOT = Path(__file__).with_name("surface-3.json")  # the next release's; earlier ones stay beside it
_OPTION_GROUPS = {"Reading": READING, "Scoring": SCORING, "Splitting": SPLITTING}
_OPEN_KEYS = ("settings", "chosen", "skipped_by_cause")  # what is under these depends on the model or the log


def surface(folder):
    """`folder` is an empty one to work in."""
    rows = chain(users=20)
    log, model = write_csv(folder / "log.csv", rows[:-20]), folder / "model.ensue"
    titles = write_csv(folder / "titles.csv", [("i1", "First")], ("item", "title"))
    market = "--two-sided", "--market", "--json"
    printed = {
        "inspect": ensue("inspect", log, "--json"),
        "fit": ensue("fit", log, "--model", "transitions", "--items", titles, "--out", model, *market),
        "compare": ensue("compare", log, "--models", "tempo", "--set", "tempo.epochs=1", "--json"),
        "evaluate": ensue("evaluate", model, write_csv(folder / "later.csv", rows[-20:]), "--json"),
        "tune": ensue("tune", log, "--model", "trending", "--trials", 1, "--study", folder / "tune.db", "--json"),
    }
    return {
        "formats": {"model file": model_file.FORMAT_VERSION, "live store": live.FORMAT_VERSION},
        "python": _python(),
        "commands": _commands(),
        "models": {name: _settings(kind.settings_type) for name, kind in all_models().items()},
        "http": _http(model),
        "columns": _columns(model, frame(rows)),
        "json": {command: sorted(set(_keys(output.json))) for command, output in printed.items()},
    }


def _python():
    members = {name: each for name, each in inspect.getmembers(package.Recommender) if not name.startswith("_")}
    calls = {"Recommender": package.Recommender, "compare": package.compare}
    calls |= {f"Recommender.{name}": each for name, each in members.items()}
    return {
        "names": dir(package),
        "models": models.__all__,
        "signatures": {name: _signature(each) if callable(each) else "property" for name, each in calls.items()},
        "options": {name: sorted(option_types(groups)) for name, groups in _OPTION_GROUPS.items()},
    }


def _signature(call):
    parameters = [each for each in inspect.signature(call).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _commands():
    root = get_command(app)
    return {name: _flags(command) for name, command in {"ensue": root, **root.commands}.items()}


def _flags(command):
    flags = {}
    for each in command.params:
        name = " ".join(each.opts) if each.param_type_name == "option" else each.metavar
        if getattr(each, "is_flag", False):
            flags[name] = "switch"
        else:
            default = "required" if each.required else "optional" if each.default is None else f"= {each.default}"
            flags[name] = default + ", repeatable" * (each.multiple or each.nargs == -1)
    return flags


def _settings(kind):
    """Names only: defaults follow the log, and may improve."""
    return [*sorted(kind.model_fields), *(f"preset={name}" for name in kind.presets)]


def _http(model):
    with serving(model) as client:
        description, metrics = fetched(client, "/openapi.json"), client.get("/metrics").text
    schemas, routes = description["components"]["schemas"], {}
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            query = {each["name"]: each["schema"] for each in operation.get("parameters", ())}
            required = [each["name"] for each in operation.get("parameters", ()) if each["required"]]
            parts = {
                "query": {"properties": query, "required": required},
                "body": _json_schema(operation.get("requestBody", {})),
                "reply": _json_schema(operation["responses"]["200"]),
                "refusal": _json_schema(operation["responses"]["422"]),
            }
            fields = {part: sorted(set(_fields(schema, schemas))) for part, schema in parts.items()}
            routes[f"{method.upper()} {path}"] = {part: names for part, names in fields.items() if names}
    names = [line.removeprefix("# TYPE ") for line in metrics.splitlines() if line.startswith("# TYPE ensue_")]
    return {"routes": routes, "metrics": sorted(names)}


def _json_schema(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _fields(schema, schemas, prefix=""):
    """Dotted names, each with its default, or with ? if it may be left out."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    for choice in schema.get("anyOf", ()):
        yield from _fields(choice, schemas, prefix)
    if "items" in schema:
        yield from _fields(schema["items"], schemas, prefix)
    for name, field in schema.get("properties", {}).items():
        optional = "?" if field.get("default") is None else f" = {field['default']}"
        yield prefix + name + optional * (name not in schema.get("required", ()))
        yield from _fields(field, schemas, f"{prefix}{name}.")


def _columns(model, table):
    loaded = package.Recommender.load(model)
    tables = {
        "recommend": lists(model, "--user", "u1").rows[0],
        "recommend --all --explain": lists(model, "--all", "--explain", "-k", 1).rows[0],
        "Recommender.recommend": loaded.recommend("u1"),
        "Recommender.recommend_all": loaded.recommend_all(1),
        "Recommender.similar": loaded.similar("i1"),
        "compare": package.compare(table, ["popular"]),
    }
    return {name: ",".join(each) for name, each in tables.items()}


def _keys(value, prefix=""):
    if isinstance(value, list):
        for each in value:
            yield from _keys(each, prefix)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield prefix + name
            if name not in _OPEN_KEYS:
                yield from _keys(each, f"{prefix}{name}.")
