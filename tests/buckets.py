"""An S3 server on loopback, with settings that keep every client away from AWS and from the user's own keys."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from benchmarks.postgres import free_port

KEY, SECRET = "test-key-id", "test-secret-key"


@pytest.fixture(scope="session")
def s3_endpoint():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    endpoint = f"http://127.0.0.1:{port}"
    environment = os.environ | settings(endpoint)
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not _listens(port):
                time.sleep(0.05)
            yield endpoint
        finally:
            server.kill()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def settings(endpoint):
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


class Bucket:
    def __init__(self, endpoint):
        import boto3

        self.endpoint = endpoint
        self.name = f"shop-{secrets.token_hex(4)}"
        self.url = f"s3://{self.name}"
        self._client = boto3.Session().client("s3", endpoint_url=endpoint)
        self._client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        """Gives the URL."""
        self._client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def put_folder(self, key, folder):
        for path in filter(os.path.isfile, sorted(folder.rglob("*"))):
            self.put(f"{key}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"{self.url}/{key}"

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        return [each["Key"] for each in self._client.list_objects_v2(Bucket=self.name).get("Contents", ())]

    @contextmanager
    def refusing_keys(self):
        """The server knows no users, so once it checks keys, every one is wrong."""
        httpx.post(f"{self.endpoint}/moto-api/reset-auth", content="0", trust_env=False)
        try:
            yield
        finally:
            httpx.post(f"{self.endpoint}/moto-api/reset-auth", content="inf", trust_env=False)


@pytest.fixture
def bucket(s3_endpoint, monkeypatch, tmp_path):
    """A new and empty one. The working folder is new too, since a bucket's model keeps its live store there."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in settings(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return Bucket(s3_endpoint)
