import json

from tests.support.scripts import lead, logged, playing
from wakelog import Upload
from wakelog.adapters.digests import DIGEST_CHARS, digest


def test_a_real_payloads_digest_keeps_who_did_what_to_what(samples):
    paths = sorted((samples / "webhooks" / "github").glob("*.json"))
    assert paths
    for path in paths:
        payload = json.loads(path.read_bytes())
        text = digest(payload)
        wanted = [payload.get("action"), payload["sender"]["login"]]
        for thing in (value for value in payload.values() if isinstance(value, dict)):
            wanted += [
                thing.get(key) for key in ("full_name", "title", "body", "state", "number", "tag_name")
            ]
        assert len(text) <= DIGEST_CHARS
        wanted = [each for each in wanted if isinstance(each, str | int)]
        assert [each for each in wanted if each and json.dumps(each, ensure_ascii=False) not in text] == []
        assert "{/" not in text


def test_no_shape_makes_a_digest_long_or_empty():
    deep = "the one fact"
    for _ in range(60):
        deep = {"k" * 30: deep}
    for payload in (
        deep,
        {"x" * 10**6: "y " * 10**6},
        [[[1] * 100] * 100] * 100,
        dict.fromkeys("abc", "é" * 9999),
    ):
        assert 0 < len(digest(payload)) <= DIGEST_CHARS


async def test_a_secret_cut_by_the_digest_does_not_leak(open_kernel):
    payload = {"text": "x " * 495 + "a-very-long-secret-value" + " y" * 5000}
    async with open_kernel(lead(playing()), secrets=["a-very-long-secret-value"]) as kernel:
        await kernel.feed([Upload("a.json", json.dumps(payload).encode())])
        [event] = await logged(kernel, "webhook.received")
        assert "a-very" not in event.data["prompt"] and "digest" in event.data["prompt"]


async def test_a_json_file_is_the_same_input_however_it_was_saved(open_kernel):
    text = '{\n "name": "Árvíz"\n}'
    saved = [text.encode(), text.encode("utf-8-sig"), text.replace("\n", "\r\n").encode("utf-16")]
    async with open_kernel(lead(playing())) as kernel:
        fed = await kernel.feed([Upload("A.JSON", data) for data in saved])
        assert [(each.duplicate, each.error) for each in fed] == [(False, ""), (True, ""), (True, "")]
        [event] = await logged(kernel, "webhook.received")
        assert '{"name":"Árvíz"}' in event.data["prompt"]
