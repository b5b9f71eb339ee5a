"""`sidecar rewrite`. Its output meets real vLLM in tests/engines."""

import json
import tracemalloc

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.cli._lines import read_lines
from tests.support.core import CHAT, LEVELS, MESSAGES, QWEN, RESPONSES, qwen_tier

QUESTION = {"model": QWEN, "messages": [{"role": "user", "content": "2+2? é"}]}


def rewrite(data, *flags):
    return CliRunner().invoke(main, ["rewrite", *flags], input=data, catch_exceptions=False)


def jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def written(result):
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


def batch_line(body, url=CHAT):
    return {"custom_id": "a", "method": "POST", "url": url, "body": body}


def test_bodies_and_batch_lines_come_out_in_order():
    high, off = QUESTION | {"reasoning_effort": "high"}, QUESTION | {"think": False}
    result = rewrite(jsonl(high, batch_line(off), high))
    xhigh = QUESTION | qwen_tier("xhigh")
    assert written(result) == [xhigh, batch_line(QUESTION | qwen_tier("off")), xhigh]
    assert result.exit_code == 0
    assert result.stderr.splitlines() == [
        "Lines written: 3. Left out: 0.",
        "        2  asked=high, tier=xhigh, reason=rounded-up",
        "        1  asked=off, tier=off, reason=exact",
    ]


async def test_it_writes_what_the_proxy_sends(engine, serve):
    settings = {"max_effort": "medium", "bound_thinking": True, "merge_system_messages": True}
    flags = "--engine=vllm", "--max-effort=medium", "--bound-thinking", "--merge-system-messages"
    client = (await serve(**settings)).client
    turns = [{"role": role, "content": role} for role in ("system", "system", "user")]
    lines = [
        batch_line({"model": QWEN, key: turns, "reasoning_effort": level}, path)
        for path, key in ((CHAT, "messages"), (RESPONSES, "input"), (MESSAGES, "messages"))
        for level in ("auto", *LEVELS)
    ]
    for line in lines:
        await client.post(line["url"], json=line["body"])
    bodies = [line["body"] for line in written(rewrite(jsonl(*lines), *flags))]
    assert bodies == [seen.body for seen in engine.seen]
    assert len(bodies) == len(lines) and len(bodies[0]["messages"]) == 2


def test_a_line_that_needs_nothing_keeps_its_bytes():
    embedding = batch_line({"model": QWEN, "input": "a", "think": True}, "/v1/embeddings")
    text = jsonl(QUESTION, embedding, {"model": QWEN, "prompt": "a", "think": True})
    result = rewrite(text)
    assert result.stdout == text and "2  unchanged: not for Chat" in result.stderr


def test_an_unknown_model_is_named_and_an_alias_cures_it():
    text = jsonl(QUESTION | {"model": "prod", "reasoning_effort": "low"})
    result = rewrite(text)
    assert result.stdout == text and "'prod' is not a known model" in result.stderr
    aliased = rewrite(text, "--alias", "prod=Qwen3.8-27B")
    assert written(aliased) == [QUESTION | {"model": "prod"} | qwen_tier("low")]


def test_a_hosted_api_gets_its_own_dialect_and_no_local_advice():
    known = QUESTION | {"model": "gpt-5.1"}
    result = rewrite(jsonl(known | {"think": "low"}), "--provider", "openai")
    assert written(result) == [known | {"reasoning_effort": "low"}]
    unknown = rewrite(jsonl(QUESTION), "--provider", "deepseek")
    assert "Check the name and --provider." in unknown.stderr


def test_api_names_the_route_of_a_bare_body():
    text = jsonl(QUESTION | {"think": "low"})
    result = rewrite(text, "--api", "messages", "--engine", "sglang")
    assert written(result) == [QUESTION | {"output_config": {"effort": "low"}}]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"model": ', "not one whole JSON object"),
        (b"[]", "not one whole JSON object"),
        (b'{"body": "{}"}', '"body" is not a JSON object'),
        (b'{"url": 1, "body": {}}', '"url" is not a path'),
        (b'{"params": {}}', 'no "messages"'),
        (b'{"messages": "caf\xe9"}', "not UTF-8"),
        (b'{"messages": "%s"}' % (b"x" * 1000), "over 300 bytes"),
        (json.dumps(QUESTION | {"think": "banana"}).encode(), 'think: "banana" is not understood'),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_and_the_others_are_written(line, message):
    good = jsonl(QUESTION).encode()
    result = rewrite(good + b"\n" + line + b"\n" + good, "--max-body", "300")
    assert (result.exit_code, written(result)) == (1, [QUESTION, QUESTION])
    error, summary, _ = result.stderr.splitlines()
    assert error.startswith("Error: line 3 is left out: ") and message in error
    assert summary == "Lines written: 2. Left out: 1."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_files_as_other_systems_save_them(encoding, end):
    text = jsonl(QUESTION, QUESTION)
    saved = text.strip().replace("\n", end).encode(encoding)
    assert rewrite(saved).stdout_bytes == text.encode()


def test_reading_holds_neither_the_file_nor_a_line_that_is_too_long(tmp_path):
    (path := tmp_path / "big").write_bytes(b"x" * 2**21 + b"\n" + (b"y" * 1023 + b"\n") * 2048)
    tracemalloc.start()
    with path.open("rb") as file:
        good = sum(line.problem is None for line in read_lines(file, 4096))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert good == 2048 and peak < 2**20
