"""The SDK's own client, talking to `gpuwhy mcp` over its standard input and output."""

import json
import os
import shutil
import sys
import tarfile
from contextlib import contextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters


class Connected:
    """The client checks each reply against its tool's output schema."""

    def __init__(self, root, portal, client):
        self.root, self.portal, self.client = root, portal, client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}

    def start(self, tool, on_progress=None, **arguments):
        return self.portal.start_task_soon(
            partial(self.client.call_tool, tool, arguments, progress_callback=on_progress)
        )

    def call(self, tool, **arguments):
        result = self.start(tool, **arguments).result(timeout=300)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, **arguments):
        result = self.start(tool, **arguments).result(timeout=300)
        assert result.is_error, result.structured_content
        return result.content[0].text


@pytest.fixture(scope="session")
def connect():
    @contextmanager
    def connected(root, *options):
        env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        server = StdioServerParameters(
            command=sys.executable, args=["-m", "gpuwhy", "mcp", *options], env=env, cwd=root
        )
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
            yield Connected(root, portal, client)

    return connected


@pytest.fixture(scope="session")
def unpack():
    def unpacked(archive, folder):
        """Gives the results folder."""
        shutil.unpack_archive(archive, folder, "xztar")
        with tarfile.open(archive) as tar:
            return folder / tar.next().name.partition("/")[0]

    return unpacked
