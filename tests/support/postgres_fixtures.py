"""A throwaway PostgreSQL server on loopback. Tests skip where it is not installed, except in CI."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


class Postgres:
    def __init__(self, programs):
        self._programs = programs
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._databases = itertools.count()
        self.folder = Path(tempfile.mkdtemp(prefix="wakelog-pg-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run("initdb", "--no-sync", "--auth=trust", "--username=wakelog", "--encoding=UTF8", "data")

    def control(self, action, *options):
        settings = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", settings, "-w", *options, action)

    def new_database(self):
        name = f"test{next(self._databases)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "wakelog", name)
        return f"postgresql://wakelog@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    server = Postgres(Path(found).resolve().parent)
    server.control("start")
    yield server
    server.control("stop", "-m", "immediate")
    shutil.rmtree(server.folder)


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
