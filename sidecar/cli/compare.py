import asyncio
import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any, BinaryIO

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sidecar.cli._client_model import base_url, fetch_model, model_option, url_option
from sidecar.cli._comparison import print_comparison
from sidecar.cli._key import read_key
from sidecar.cli._lines import read_lines
from sidecar.cli._output import print_json
from sidecar.cli._settings import json_option
from sidecar.compare.client import Plan, Target, plan_levels, run_prompts
from sidecar.compare.prompts import Prompt, read_prompts
from sidecar.compare.summary import Failed, Result, is_as_expected, summarise
from sidecar.config.files import level_or_auto
from sidecar.config.settings import Settings
from sidecar.errors import SettingsError
from sidecar.facts.dial import DIAL, Level

_INTERRUPTED = 130


@click.command("compare")
@click.argument("file", metavar="PROMPTS", type=click.File("rb"))
@url_option
@model_option
@click.option(
    "--levels",
    metavar="LIST",
    help="The levels to run, such as off,low,high. Default: all but auto.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    metavar="N",
    default=4,
    help="Requests under way at once. Default: 4.",
)
@click.option(
    "--max-tokens",
    type=click.IntRange(min=1),
    metavar="N",
    help="The output limit of every request. Default: its own, if it has one.",
)
@json_option
def command(
    file: BinaryIO,
    url: str,
    model: str | None,
    levels: str | None,
    concurrency: int,
    max_tokens: int | None,
    as_json: bool,
) -> None:
    """Show what each level costs on your own prompts.

    It runs every prompt at each level through a running sidecar, and counts tokens, seconds and
    right answers.

    PROMPTS has one prompt on each line, or JSON Lines of {"prompt", "expect"}, of chat requests
    or of OpenAI batch lines; - is stdin. Levels that get the same tier and budget run once. If the
    engine has a key, set SIDECAR_API_KEY. It exits 1 if a request failed.

    \b
    sidecar compare prompts.txt
    sidecar compare sums.jsonl --levels off,low,high --max-tokens 4000
    """
    asked, prompts = _levels(levels), _prompts(file, max_tokens)
    url, key = base_url(url), read_key()
    target = Target(url, key, fetch_model(url, key, model, None).id)
    plan = asyncio.run(plan_levels(target, asked, prompts))
    results = _run(target, plan, prompts, concurrency)
    summaries = [summarise(group, results) for group in plan.groups]
    is_complete = len(results) == len(prompts) * len(plan.groups)
    if as_json:
        about = {"model": target.model, "prompts": len(prompts), "concurrency": concurrency}
        state = {"is_complete": is_complete, "separate_caches": plan.separates_caches}
        figures = {"levels": list(map(asdict, summaries)), "requests": list(map(_entry, results))}
        print_json(about | state | figures)
    else:
        print_comparison(target.model, len(prompts), concurrency, summaries, results)
    if not is_complete:
        sys.exit(_INTERRUPTED)
    sys.exit(1 if any(summary.failed for summary in summaries) else 0)


def _levels(given: str | None) -> list[str]:
    """In the dial's order."""
    if given is None:
        return [str(level) for level in Level]
    words = given.replace(",", " ").split()
    if not words:
        raise SettingsError("--levels: it names no level. Write it like off,low,high.")
    named = {str(level_or_auto(word, "--levels") or "auto") for word in words}
    return [level for level in DIAL if level in named]


def _prompts(file: BinaryIO, max_tokens: int | None) -> list[Prompt]:
    name = getattr(file, "name", "<stdin>")

    def texts() -> Iterator[tuple[int, str]]:
        for line in read_lines(file, Settings.max_body):
            if line.problem:
                raise SettingsError(f"line {line.number}: {line.problem}")
            yield line.number, line.data.decode()

    try:
        # Read as plain lines, a table would have its heading and its answers sent as prompts.
        if PurePath(name).suffix.lower() in (".csv", ".tsv"):
            raise SettingsError(
                "CSV and TSV files are not read. Write one prompt on each line, or JSON Lines."
            )
        return read_prompts(texts(), max_tokens)
    except SettingsError as error:
        raise SettingsError(f"{name}: {error}") from error


def _run(target: Target, plan: Plan, prompts: Sequence[Prompt], concurrency: int) -> list[Result]:
    """After Ctrl-C, the results that have come."""
    results: list[Result] = []
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = progress.add_task("", total=len(prompts) * len(plan.groups))
    failed = 0

    def report(result: Result) -> None:
        nonlocal failed
        results.append(result)
        failed += isinstance(result, Failed)
        progress.update(task, advance=1, description=f"{failed} failed" if failed else "")

    with contextlib.suppress(KeyboardInterrupt), progress:
        asyncio.run(run_prompts(target, plan, prompts, concurrency, report))
    return sorted(results, key=lambda result: (result.prompt.line, DIAL.index(result.level)))


def _entry(result: Result) -> dict[str, Any]:
    request = {"line": result.prompt.line, "level": result.level}
    if isinstance(result, Failed):
        return {**request, "error": result.cause}
    reply = result.reply
    return {
        **request,
        "error": None,
        "budget": result.applied.budget,
        **reply._asdict(),
        "thinking": reply.thinking._asdict(),
        "output": reply.output._asdict(),
        "as_expected": is_as_expected(result),
    }
