"""A model that does as it is told, a belief of the tests' own, and a search for erased text."""

import json
import subprocess

import pytest

import wakelog
from wakelog.kernel import codec
from wakelog.kernel.events.log import Custom
from wakelog.kernel.folds import Fold
from wakelog.testing import FunctionModel, call, calls

BELIEFS = Fold(
    "test beliefs",
    "belief",
    int,
    (Custom,),
    lambda record: [record.event.facts["key"]] if record.event.name == "believed" else [],
    lambda value, record: record.position,
)


def believing(host):
    host.runtime.ledger.folds.add(BELIEFS)


@wakelog.tool(effect="idempotent", external=False, untrusted=False)
async def believe(context: wakelog.ToolContext, key: str, text: str = "") -> None:
    context.emit("believed", {"key": key}, {"text": text})


def orders(*made):
    """A message that has the obedient model make these calls, each `(tool, arguments)`, in one step."""
    return "do " + json.dumps(made)


def obedient(**settings):
    """It makes the calls that the last message orders, and then answers with the results or the message."""

    def script(request):
        model.requests.append(request)
        last = next(
            m for m in reversed(request.messages) if not str(m["content"]).startswith("<wakelog-note")
        )
        if last["role"] == "user" and last["content"].startswith("do ["):
            return calls(*(call(tool, **arguments) for tool, arguments in json.loads(last["content"][3:])))
        return f"So: {last['content']}"

    model = FunctionModel(script, **settings)
    model.requests = []
    return model


def write(path, content):
    return "write_file", {"path": path, "content": content}


def files_in(root):
    return {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*") if path.is_file()}


SECRET = "zebrafish-7731"


def holding(kernel, text=SECRET):
    """The rows with this text, however they are packed."""
    return [row for row in kernel.host.log.rows() if text in repr(vars(codec.decode(row).event))]


def assert_gone(kernel, old_rows, text=SECRET):
    """Read by another process: closing a handle on the log here would drop SQLite's locks."""
    assert old_rows
    assert not holding(kernel, text)
    data = subprocess.run(["cat", *kernel.host.folder.path.rglob("*")], capture_output=True).stdout
    assert text.encode() not in data
    for row in old_rows:
        tail = row[3][len(codec.blanked(row)[3]) - 33 :]
        assert not any(tail[at : at + 48] in data for at in range(0, len(tail) - 48, 499))


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"
