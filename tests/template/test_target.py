"""Every kind of TARGET: files, folders, the Hugging Face cache and the hub."""

import asyncio
import hashlib
import io
import json
import socket

import gguf
import numpy
import pytest
from aiohttp import web

from sidecar.errors import TemplateError, Unavailable
from sidecar.template.gguf import read_gguf_templates
from sidecar.template.sources import from_path
from tests.support.core import QWEN
from tests.support.corpus import trl
from tests.support.process import free_port, run

COMMIT = "a" * 40


def write_gguf(path, template):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list([f"token{n}" for n in range(1000)])
    writer.add_token_types([1] * 1000)
    if template:
        writer.add_chat_template(template)
    else:  # the writer drops an empty string, which other converters keep
        writer.add_chat_template("@")
    writer.add_tensor("weights", numpy.zeros(2**18, "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    if not template:
        path.write_bytes(path.read_bytes().replace(b"\1" + bytes(7) + b"@", bytes(8)))
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat_template.jinja", "é"),
        ("chat_template.jinja", "\ufeffé"),
        ("chat_template.json", '\ufeff{"chat_template": "é"}'),
        (
            "tokenizer_config.json",
            '{"chat_template": [{"name": "tool_use", "template": "x"}, {"name": "default", "template": "é"}]}',
        ),
    ],
)
def test_files_and_folders(tmp_path, name, content):
    (tmp_path / name).write_text(content, "utf-8")
    assert from_path(tmp_path / name).text == from_path(tmp_path).text == "é"


NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
CONFIG = {"tokenizer_config.json": {"chat_template": "config"}}
LEGACY = {"chat_template.json": {"chat_template": "legacy"}}
JINJA = {"chat_template.jinja": "jinja"}
FOR_TOOLS = {"additional_chat_templates/tool_use.jinja": "tools"}
PROCESSOR = {"preprocessor_config.json": {}}


def write_files(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("files", "plain", "with_tools"),
    [
        (CONFIG | JINJA, "jinja", None),
        (CONFIG | LEGACY, "config", None),
        (JINJA | LEGACY, "jinja", None),
        (CONFIG | LEGACY | PROCESSOR, "legacy", "config"),
        (JINJA | LEGACY | PROCESSOR, "legacy", "jinja"),
        (LEGACY | {"tokenizer_config.json": {"chat_template": "config", "processor_class": "P"}}, "legacy", "config"),
        (CONFIG | JINJA | FOR_TOOLS, "jinja", "tools"),
        ({"tokenizer_config.json": {"chat_template": NAMED}}, "plain", "tools"),
        ({"tokenizer_config.json": {"chat_template": NAMED}} | JINJA, "jinja", None),
    ],
)  # fmt: skip
def test_which_of_a_folders_templates_is_used(tmp_path, files, plain, with_tools):
    write_files(tmp_path, files)
    template = from_path(tmp_path)
    assert (template.text, template.tool_text) == (plain, with_tools)


@pytest.mark.parametrize("files", [FOR_TOOLS, {"chat_template.jinja": ""}])
def test_an_outranked_template_does_not_fill_in(tmp_path, files):
    write_files(tmp_path, CONFIG | files)
    with pytest.raises(Unavailable, match="is empty or missing"):
        from_path(tmp_path)


def test_a_repositorys_folder_in_the_cache(tmp_path):
    files = {f"snapshots/{c * 40}/chat_template.jinja": c for c in "abc"}
    write_files(tmp_path, files | {"refs/main": "b" * 40, "refs/v2": "c" * 40})
    assert [from_path(tmp_path, revision).text for revision in (None, "v2", "aaa")] == list("bca")
    with pytest.raises(Unavailable, match="for revision v3"):
        from_path(tmp_path, "v3")


def test_a_gguf_file_is_known_by_its_magic(tmp_path):
    template = from_path(write_gguf(tmp_path / "sha256-0a1b", NAMED))
    assert (template.text, template.tool_text) == ("plain", "tools")
    with pytest.raises(Unavailable, match="holds no chat template"):
        from_path(write_gguf(tmp_path / "base.gguf", ""))


def test_a_folder_of_gguf_files(tmp_path):
    write_files(tmp_path, {"Q4/._m.gguf": "\0\5", "Q4/m-00002-of-00002.gguf": "weights"})
    write_gguf(tmp_path / "Q4/imatrix.gguf", "")
    write_gguf(tmp_path / "Q4/m-00001-of-00002.gguf", "first")
    for path in ("", "Q4", "Q4/m-00002-of-00002.gguf"):
        assert from_path(tmp_path / path).text == "first"
    write_gguf(tmp_path / "Q4/other.gguf", "second")
    with pytest.raises(Unavailable, match="hold different templates"):
        from_path(tmp_path)


def test_a_gguf_file_is_read_no_further_than_its_header(tmp_path):
    data = write_gguf(tmp_path / "model.gguf", "é").read_bytes()
    assert from_path(tmp_path).text == "é"
    read_gguf_templates(file := io.BytesIO(data), 1000)
    assert file.tell() < len(data) - 2**20
    for damaged in (data[:10], data[:5000], b"GGML" + data[4:]):
        (tmp_path / "model.gguf").write_bytes(damaged)
        with pytest.raises(TemplateError, match="cannot be read"):
            from_path(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("t.json", b"{", TemplateError, "cannot be read"),
        ("t.json", b'{"eos_token": "x"}', Unavailable, "holds no chat template"),
        ("t.jinja", "x".encode("utf-16"), TemplateError, "Save it as UTF-8"),
        ("t.jinja", b"x" * (2**20 + 1), TemplateError, "larger than 1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_files_that_hold_no_template(tmp_path, name, content, error, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=message):
        from_path(tmp_path / name)


@pytest.fixture
def check(tmp_path):
    """In a process of its own, since the hub's client reads its variables once, on import."""

    def check_template(*arguments, hub=None):
        endpoint = hub or f"http://127.0.0.1:{free_port()}"
        env = {
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ENDPOINT": endpoint,
        }
        result = run("check-template", *arguments, env={**env, "HF_HUB_OFFLINE": "0"})
        assert result.stderr == ""
        return result.returncode, result.stdout

    return check_template


@pytest.mark.parametrize("repo", [QWEN, "RadixArk/Qwen3.8-27B-NVFP4"])
def test_a_cached_template_needs_no_network(cli, tmp_path, monkeypatch, repo):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("sidecar.template.hub.from_hub", lambda *_: pytest.fail("it asked the hub"))
    root = tmp_path / "hub" / ("models--" + repo.replace("/", "--"))
    for commit, template in ((COMMIT, "qwen3_8_v2"), ("b" * 40, "qwen3_6")):
        (root / "snapshots" / commit).mkdir(parents=True)
        (root / "snapshots" / commit / "chat_template.jinja").symlink_to(trl(template))
    (root / "refs").mkdir()
    (root / "refs" / "main").write_text(COMMIT)
    result = cli("check-template", "Qwen3.8-27B")
    assert result.exit_code == 0 and f"{repo}@aaaaaaaaaaaa, from the cache" in result.output
    assert cli("check-template", "Qwen3.8-27B", "--revision", "bbbbbbb").exit_code == 1


async def test_only_the_template_is_fetched_from_the_hub_and_then_it_is_cached(check, engine):
    content = json.dumps({"chat_template": trl("qwen3_8").read_text()}).encode()

    async def reply(request):
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
        if request.path.endswith("/tokenizer_config.json"):
            return web.Response(body=content, headers=headers)
        return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound"})

    engine.reply = reply
    code, output = await asyncio.to_thread(check, "Qwen3.8-27B", "--revision", "v2", hub=engine.url)
    assert code == 0 and "from the hub" in output
    fetched = [
        seen.target for seen in engine.seen if seen.method == "GET" and "/resolve/" in seen.target
    ]
    assert fetched == [f"/{QWEN}/resolve/v2/tokenizer_config.json"]
    assert check("Qwen3.8-27B", "--revision", "v2", "--offline")[0] == 0


@pytest.mark.parametrize(
    ("status", "error_code", "message"),
    [
        (401, "GatedRepo", "hf auth login"),
        (404, "RevisionNotFound", "--revision"),
        (404, "", "has no chat template"),
    ],
)
async def test_the_hubs_refusals(check, engine, status, error_code, message):
    async def reply(request):
        return web.Response(status=status, headers={"X-Error-Code": error_code})

    engine.reply = reply
    code, output = await asyncio.to_thread(check, "someone/new-model", hub=engine.url)
    assert code == 3 and message in output


def test_without_the_hub_the_facts_are_shown_as_not_verified(check):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for hub in (None, f"http://127.0.0.1:{silent.getsockname()[1]}"):
            code, output = check("Qwen3.8-27B", hub=hub)
            assert code == 3
            assert "xhigh, not verified" in output and "--template PATH" in output
