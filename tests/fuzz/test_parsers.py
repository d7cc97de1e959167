"""Whatever our parsers are given, only their documented error comes out, and none of them hangs.

Inputs are made of each grammar's own pieces, since random bytes are turned away at the door.
"""

import json
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wakelog.adapters.context.skills import find_skills
from wakelog.adapters.engines.protocol import read_reply
from wakelog.adapters.mail.authentication import authenticate
from wakelog.adapters.mail.parsing import UnreadableMail, parse_mail
from wakelog.adapters.mail.text import fold_history, split_own_words
from wakelog.adapters.memory.files import read_notes
from wakelog.adapters.operations.base import Upload
from wakelog.adapters.timers.schedule import Schedule
from wakelog.adapters.webhooks.bodies import FORM, payloads_in
from wakelog.adapters.webhooks.schemes import SCHEMES, Unproven
from wakelog.kernel import codec
from wakelog.kernel.errors import BadInput, UnreadableLog
from wakelog.kernel.events.base import Record
from wakelog.kernel.events.sessions import MessageReceived
from wakelog.kernel.storable import Storable
from wakelog.replays import atif
from wakelog.replays.files import Foreign, read_file

NOW = 1_800_000_000_000
LONG_CHARS = 100_000
HUNG_CPU_S = 5
"""One pass over a long input takes milliseconds. A pass for each of its characters takes minutes."""

seeded = settings(
    max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
ODD = ["\n", "\r\n", " ", "\t", "\0", "é", "²", "٣", "\ufeff", "\\", '"', "9" * 30]


def encoded(text):
    return text.encode(errors="surrogatepass")


def mail(text):
    with suppress(UnreadableMail):
        parsed = parse_mail(b"Received: by mx\n" + encoded(text))
        assert "\n" not in parsed.sender + parsed.sender_name + parsed.subject
        assert parsed.date is None or parsed.date.tzinfo


def verdict(text):
    raw = f"Authentication-Results: mx.example.com; {text}\nFrom: owner@example.com\n\nHello."
    with suppress(UnreadableMail):
        assert (
            "pass" in text.lower()
            or not authenticate(parse_mail(encoded(raw)), "mx.example.com").authenticated
        )


def quotes(text):
    assert len(fold_history(text)) <= len(text) + 30
    assert text.endswith(split_own_words(text)[1])


def html(text):
    mail(f"Content-Type: text/html\n\n{text}")


def signatures(text):
    names = (
        "x-hub-signature-256 stripe-signature x-slack-signature webhook-signature webhook-id authorization"
    )
    value = encoded(text).decode("latin-1")  # As an HTTP server gives it.
    for timestamp in (value, str(NOW // 1000)):
        headers = dict.fromkeys(names.split(), value)
        headers |= dict.fromkeys(["x-slack-request-timestamp", "webhook-timestamp"], timestamp)
        for scheme in SCHEMES.values():
            with pytest.raises(Unproven):
                scheme.verifier(b"the key", headers, NOW)(b"{}")


def bodies(text):
    event = {"ce-specversion": "1.0", "ce-id": "1", "ce-type": "t", "ce-source": text}
    kinds = (
        "",
        FORM,
        "application/json",
        "application/cloudevents+json",
        "application/cloudevents-batch+json",
    )
    for headers in (event, *({"content-type": kind} for kind in kinds)):
        with suppress(BadInput):
            assert isinstance(payloads_in(headers, encoded(text)), list)


def schedules(text):
    for fields in (
        {"every": text},
        {"at": text},
        {"cron": text},
        {"cron": f"* * * * {text}"},
        {"cron": f"{text} * * * *"},
    ):
        with suppress(BadInput):
            schedule = Schedule.parse(**fields, timezone="Europe/Berlin")
            assert str(schedule) and (schedule.next_after(NOW, NOW) or NOW + 1) > NOW


def skill(text):
    Path("skill").mkdir(exist_ok=True)
    for content in (text, f"---\ndescription: A skill.\n{text}\n---\nDo it."):
        Path("skill/SKILL.md").write_bytes(encoded(content))
        with suppress(BadInput):
            [found] = find_skills([Path("skill")], Path("workspace").resolve()).values()
            assert found.description and isinstance(found.read(""), str)


def notes(text):
    for name, content in (("a.md", text), ("a.md", f"---\n{text}\n---\nA note."), ("a.jsonl", text)):
        with suppress(BadInput):
            assert all(note.text for _, note in read_notes(Upload(name, encoded(content))))


def engine_reply(text):
    said, requests = read_reply(text)
    assert len(said) <= len(text) and len(requests) <= text.count("<wakelog-call")


def trajectory(text):
    with suppress(BadInput):
        for found in read_file(encoded(text)):
            assert not isinstance(found, Foreign) or atif.write(found.dialogue, "s")["steps"]


JSON = [
    "{",
    "}",
    "[",
    "]",
    ":",
    ",",
    "null",
    "1e999",
    "NaN",
    '"\\ud800"',
    '"text":',
    '{"role":"user"}',
    '{"a":',
]
YAML = [
    *(
        "---\n",
        "name: ",
        "date: ",
        "tags: ",
        "tier: ",
        "2027-13-45",
        "0001-01-01T00:00+23:00",
        "9999-12-31",
        "[",
        "]",
    ),
    *(
        "{",
        "? ",
        ": ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "!!int ",
        "!!binary ",
        "!!timestamp ",
        "0x",
        "[[",
        "]]",
        "# ",
        '"\\U99999999"',
        '"\\ud800"',
    ),
]
GRAMMARS = {
    mail: [
        *(
            "\nFrom: ",
            "\nTo: ",
            "\nSubject: ",
            "\nDate: ",
            "\nReferences: ",
            "a@example.com",
            "<",
            ">",
            "(",
            ")",
        ),
        *(
            ",",
            ";",
            ":",
            "@",
            "[",
            ".",
            "=?utf-8?q?",
            "=?utf-7?b?",
            "=?idna?q?",
            "=?x?b?AA?=",
            "?=",
            "=FF",
            "\n\n",
            "\n--b\n",
        ),
        *(
            "1 Jan 2027 09:00 ",
            "31 Dec 9999 23:59 -2359",
            "+9999",
            "\nContent-Type: multipart/mixed; boundary=b",
        ),
        *(
            "\nContent-Type: text/plain; charset=",
            "\nContent-Transfer-Encoding: base64",
            "\nContent-Type: message/rfc822",
        ),
        *("\nContent-Transfer-Encoding: quoted-printable", "\nContent-Disposition: attachment; filename*="),
    ],
    verdict: [
        "dmarc",
        "dkim",
        "spf",
        "=",
        "fail",
        "none",
        ";",
        "(",
        ")",
        " header.from=",
        "example.com",
        "@",
        "/1",
    ],
    quotes: [
        ">",
        "> a\n",
        "\n\n",
        "On Monday, a wrote:",
        "wrote ",
        "-",
        "_",
        "From: ",
        "Sent: ",
        "Forwarded message",
    ],
    html: [
        "<blockquote>",
        "</blockquote>",
        "<td>",
        "<ul>",
        "<li>",
        "<ol start=",
        "<li value=",
        "<a href=",
        "<!--",
        ">",
        "</html>",
        "<pre>",
        "&#",
        "<p style=",
        "x",
    ],
    signatures: ["sha256=", "t=", f"t={NOW // 1000},", "v1=", "v0=", "v1,", ",", "Bearer ", "ab"],
    bodies: [*JSON, "payload=", "&", "=", "%", "%FF", '"specversion":"1.0"'],
    schedules: [
        "1",
        "0",
        ".",
        "h",
        "w",
        "*",
        "* ",
        "/",
        "-",
        ",",
        "L",
        "W",
        "#",
        "mon",
        "2027-03-28",
        "T02:30",
        "+23:59",
        "Z",
    ],
    skill: YAML,
    notes: [*YAML, *JSON],
    engine_reply: [
        "<wakelog-call",
        ' tool="a"',
        ">",
        "</wakelog-call>",
        "\n<wakelog-call tool='a'>",
        "<wakelog-turn",
        "```",
        "\n```\n",
        "{}",
    ],
    trajectory: JSON,
}
each_parser = pytest.mark.parametrize("parse", GRAMMARS, ids=lambda parse: parse.__name__)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each_parser
@seeded
@given(data=st.data())
def test_only_the_documented_error_comes_out(parse, data):
    parse("".join(data.draw(st.lists(st.sampled_from([*GRAMMARS[parse], *ODD]), max_size=25))))


@each_parser
def test_a_long_run_of_one_piece_hangs_no_parser(parse):
    def hung(*_):
        pytest.fail(f"It hangs on {opening!r} and then many of {piece!r}.")

    usual = signal.signal(signal.SIGVTALRM, hung)
    try:
        for opening in ("", GRAMMARS[parse][0]):
            for piece in (*GRAMMARS[parse], "\n", " "):
                signal.setitimer(signal.ITIMER_VIRTUAL, HUNG_CPU_S)
                parse(opening + piece * (LONG_CHARS // len(piece)) + "x")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
PARTS = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
STEP = {
    "source": "agent",
    "message": [{"type": "image", "source": {"path": "a.png"}}],
    "timestamp": "2027-01-04T09:00:00Z",
    "tool_calls": [{"tool_call_id": "c", "function_name": "f", "arguments": {}}],
    "observation": {"results": [{"source_call_id": "c", "content": "r"}]},
    "metrics": {"prompt_tokens": 1, "cost_usd": 0.1},
}
OPENED = {"position": 2, "stream": "s", "type": "session.opened", "at": 1, "data": {"agent": "lead"}}
DOCUMENTS = [
    {
        "messages": [
            {"role": "system", "content": "a"},
            {"role": "user", "content": PARTS},
            {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "a"},
            {"role": "tool", "tool_call_id": "c", "content": "r"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
    },
    {
        "schema_version": "ATIF-v1.6",
        "agent": {"name": "a"},
        "steps": [{"source": "user", "message": "a"}, STEP],
    },
    {"wakelog_recording": 1, "session": "s", "events": [OPENED]},
]
VALUES = [
    None,
    -1,
    2**70,
    float("nan"),
    "",
    "\0",
    "a/²",
    "9999-12-31T23:59:59-23:00",
    "0001-01-01T00:00:00+23:00",
    [],
    [[]],
    {},
    {"a": 1},
]


async def test_a_trajectory_with_any_one_value_replaced_is_imported_or_refused(open_kernel):
    files = []
    for document in json.loads(json.dumps(DOCUMENTS)):
        for holder, key in list(places(document)):
            sound = holder[key]
            for holder[key] in VALUES:
                files.append(Upload(f"{key}={holder[key]!r}.json", json.dumps(document).encode()))
            holder[key] = sound
    failures = []
    async with open_kernel(mode="write") as kernel:
        for file in files:
            try:
                for imported in await kernel.import_files([file]):
                    if imported.ok and not imported.duplicate:
                        await kernel.export(imported.session, format="atif")
            except Exception as error:
                failures.append(f"{file.name}: {error!r}"[:170])
        assert not failures, "\n".join(failures)


@seeded
@given(
    text=st.text(),
    times=st.sampled_from([1, 600]),
    at=st.integers(0, 999),
    patch=st.binary(max_size=4),
    cut=st.booleans(),
    version=st.sampled_from(["", "", "", "/0", "/1", "/٣", "/" + "9" * 5000]),
)
def test_a_row_comes_back_as_written_and_a_damaged_one_is_unreadable(text, times, at, patch, cut, version):
    record = Record(2, "s", NOW, 0, False, False, MessageReceived(text=text * times))
    row = stream, position, topic, state = codec.Encoder(Storable()).encode(record, codec.GENESIS)
    assert codec.decode(row).event == record.event
    at %= len(state)
    damaged = (
        stream,
        position,
        topic + version,
        state[:at] + patch + (b"" if cut else state[at + len(patch) :]),
    )
    with suppress(UnreadableLog):
        codec.decode(damaged)
    assert damaged == row or codec.true_hash(damaged, codec.GENESIS)[0] != codec.stored_hash(damaged)
