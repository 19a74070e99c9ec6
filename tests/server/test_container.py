"""The commands of the Dockerfile and the compose file, run outside a container and on loopback."""

import json
import re
import subprocess
import sys
import tomllib
from contextlib import closing

import pytest
import yaml
from typer.main import get_command

from benchmarks.replicas import Replica, until
from benchmarks.servers import Client
from ensue.cli import app
from tests.pages import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def instruction(pattern):
    return json.loads(re.search(rf"^{pattern} +(\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


def health_check(port):
    _, *arguments = instruction("HEALTHCHECK .* CMD")
    command = [sys.executable, *(word.replace("8000", str(port)) for word in arguments)]
    return subprocess.run(command, capture_output=True).returncode


def test_the_image_is_made_of_what_is_there_and_does_not_run_as_root():
    copied = [name for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE) for name in line.split()]
    let_in = (ROOT / ".dockerignore").read_text().split()
    assert copied and all((ROOT / name).exists() and f"!{name}" in let_in for name in copied)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.search(r"whl\)\[(.*)\]", DOCKERFILE)[1].split(",")) <= extras.keys()
    assert int(re.search(r"^USER (\d+)$", DOCKERFILE, re.MULTILINE)[1]) > 0
    name, *words = instruction("CMD")
    flags = get_command(app).commands[name].make_context(name, words).params
    volume = re.search(r"^VOLUME (\S+)$", DOCKERFILE, re.MULTILINE)[1]
    assert flags["port"] == 8000 and flags["store"].startswith(f"{volume}/")


def test_the_two_replicas_share_postgres_and_pass_the_health_check(model, postgres):
    url = postgres.new_database().replace(f":{postgres.password}", "")
    environment = {"ENSUE_API_KEY": "secret", "PGPASSWORD": postgres.password}
    places = {"shop.ensue": str(model), "0.0.0.0": "127.0.0.1", "postgresql://ensue@postgres/ensue": url}
    replicas = []
    try:
        for service in (SERVICES["first"], SERVICES["second"]):
            assert service["environment"].keys() == environment.keys() and places.keys() <= set(service["command"])
            replicas.append(Replica([places.get(word, word) for word in service["command"]], environment))
        first, second = replicas
        assert health_check(first.port) == 0
        with closing(Client(first.port)) as stranger, pytest.raises(RuntimeError, match="401"):
            stranger.send("/history?user=new")
        first.json("/events", {"events": [{"user": "new", "item": "i1"}]})
        assert until(lambda: second.json("/history?user=new")["total"]) == 1
    finally:
        for replica in replicas:
            replica.kill()
    assert health_check(first.port) != 0
