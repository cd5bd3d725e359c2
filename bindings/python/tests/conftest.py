"""These tests use the server of VINELOG_HOME. `scripts/test languages` starts one, and runs them."""

import subprocess
import sys

import pytest
import vinelog


@pytest.fixture
def client():
    with vinelog.Client() as client:
        yield client


@pytest.fixture
def log(client, request):
    return client.create(request.node.name)


@pytest.fixture
def python():
    started = []

    def start(code):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", "import vinelog\n" + code], **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
