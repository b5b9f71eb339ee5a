import sys
from collections import Counter
from collections.abc import Iterable
from typing import BinaryIO, get_args

import click
from msgspec import Raw

from sidecar.cli._lines import Line, read_lines
from sidecar.cli._request import likely_api
from sidecar.cli._settings import (
    ONLY_FOR_SERVING,
    build_planner,
    caller_option,
    read_settings,
    settings_options,
)
from sidecar.effort.decision import Decision
from sidecar.effort.planner import Planner, decide, model_name
from sidecar.errors import SidecarError, printable
from sidecar.facts.routes import BY_API, Api, Route, route_at
from sidecar.hosted.planner import HostedPlanner
from sidecar.jsonbody.body import Body, close_object, value_of
from sidecar.jsonbody.members import Members, open_object


@click.command("rewrite")
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "--api",
    type=click.Choice(get_args(Api)),
    help="The API of lines with no url. Default: guessed from each line's fields.",
)
@caller_option
@settings_options(hidden=(*ONLY_FOR_SERVING, "upstream", "no_learn"))
def command(file: BinaryIO, api: Api | None, caller: str | None, **flags: object) -> None:
    """Rewrite a batch file of requests as the proxy would.

    FILE, or stdin, has a request body or an OpenAI batch line on each line. They go to stdout in
    order, and a summary goes to stderr. A bad line is named and left out, and then it exits 1.

    It takes the same settings as serve, but asks no engine, so it goes by the model's name.

    \b
    sidecar rewrite batch.jsonl --engine vllm --max-effort medium > ready.jsonl
    sidecar rewrite batch.jsonl --alias prod=Qwen3.8-27B > ready.jsonl
    """
    settings = read_settings(flags)
    planner = settings.caller_named(caller).planner(build_planner(settings))
    rewriter = _Rewriter(planner, api)
    try:
        left_out = _write_all(read_lines(file, settings.max_body), rewriter)
    except BrokenPipeError:
        raise  # click ends quietly, as a filter before `head` should
    except OSError as error:
        raise SidecarError(
            f"The output is incomplete: {error.strerror}. Correct that, and run it again."
        ) from error
    _tell_summary(rewriter, left_out, is_hosted=isinstance(planner, HostedPlanner))
    sys.exit(1 if left_out else 0)


class _BadLine(SidecarError):
    pass


class _Rewriter:
    """Rewrites lines, and counts what became of them."""

    def __init__(self, planner: Planner, api: Api | None) -> None:
        self._planner, self._api = planner, api
        # The keys are made of our own few words, so this does not grow with the file.
        self.outcomes: Counter[str] = Counter()
        self.first_unknown_model: str | None = None

    def rewritten(self, line: bytes) -> bytes:
        """Raises a SidecarError for a line that is no request, or that the proxy would refuse."""
        if (outer := open_object(line)) is None:
            raise _BadLine(
                "it is not one whole JSON object. Put one object on each line, as `jq -c` does."
            )
        is_batch_line = "body" in outer
        if (body := open_object(outer["body"]) if is_batch_line else outer) is None:
            raise _BadLine('its "body" is not a JSON object. Put the request there, unquoted.')
        if (route := self._route(outer.get("url") if is_batch_line else None, body)) is None:
            self.outcomes["unchanged: not for Chat Completions, Responses or Messages"] += 1
            return line
        decision = decide(self._planner, body, route)
        if decision.error is not None:
            raise _BadLine(str(decision.error))
        changes = decision.changes
        self._count(decision, body)
        if not changes:
            return line
        new_body = close_object({**body, **changes})
        return bytes(close_object({**outer, "body": new_body}) if is_batch_line else new_body)

    def _route(self, url: Raw | None, body: Members) -> Route | None:
        if url is not None:
            if not isinstance(path := value_of(url), str):
                raise _BadLine('its "url" is not a path. Write it like "/v1/chat/completions".')
            return route_at("/" + path.strip().partition("?")[0])
        if "messages" in body or "input" in body:
            return BY_API[self._api or likely_api(body)]
        if "prompt" in body:
            return None
        raise _BadLine(
            'it has no "messages", "input" or "body". Give a request, or an OpenAI batch line.'
        )

    def _count(self, decision: Decision, body: Members) -> None:
        outcome = f"asked={decision.asked}, tier={decision.tier_word}, reason={decision.reason}"
        if decision.budget is not None:
            outcome += ", with a budget" if decision.is_enforced else ", budget=unenforced"
        self.outcomes[outcome] += 1
        if self.first_unknown_model is None and decision.is_for_unknown_model:
            self.first_unknown_model = model_name(Body(body))


def _write_all(lines: Iterable[Line], rewriter: _Rewriter) -> int:
    """Returns how many were left out."""
    output, left_out = sys.stdout.buffer, 0
    for line in lines:
        try:
            if line.problem:
                raise _BadLine(line.problem)
            output.write(rewriter.rewritten(line.data) + b"\n")
        except SidecarError as error:
            left_out += 1
            _tell(f"Error: line {line.number} is left out: {error}")
    output.flush()
    return left_out


def _tell_summary(rewriter: _Rewriter, left_out: int, is_hosted: bool) -> None:
    _tell(f"Lines written: {rewriter.outcomes.total():,}. Left out: {left_out:,}.")
    for outcome, count in rewriter.outcomes.most_common():
        _tell(f"{count:>9,}  {outcome}")
    if (name := rewriter.first_unknown_model) is None:
        return
    if is_hosted:
        cure = "Check the name and --provider."
    else:
        cure = "Use --alias NAME=MODEL if `sidecar models` lists it, or else --template PATH."
    if name:
        _tell(f"Note: {name!r} is not a known model, so its requests keep their own level. {cure}")
    else:
        _tell('Note: a request with no "model" keeps its own level. Name the model in each line.')


def _tell(text: str) -> None:
    click.echo(printable(text), err=True)
