"""A throwaway PostgreSQL server on loopback. Tests skip where it is not installed, except in CI.

`pytest --store postgres` runs the tests that use `open_kernel` on it, but for those marked `sqlite`.
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgres"], default="sqlite", help="for `open_kernel`")


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite: needs the log to be a file in its data folder")


def pytest_collection_modifyitems(config, items):
    if config.getoption("store") == "postgres":
        kept = [i for i in items if "open_kernel" in i.fixturenames and not i.get_closest_marker("sqlite")]
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept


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


@pytest.fixture(scope="session")
def reused_database(postgres):
    return postgres.new_database()


@pytest.fixture
def on_postgres(reused_database, monkeypatch):
    """Whatever the test opens shares one empty log. Emptying a database is quicker than making one."""
    import psycopg

    with psycopg.connect(reused_database, autocommit=True) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid != pg_backend_pid()"
        )
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    monkeypatch.setenv("WAKELOG_STORE", reused_database)
    return reused_database
