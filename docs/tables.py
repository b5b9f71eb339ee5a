"""The generated parts of the docs. `make docs` rewrites them; `make lint` fails if one is stale."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import groupby
from pathlib import Path

import click

from sidecar.cli import main
from sidecar.cli.models import HEADINGS, row
from sidecar.config.dialects import load_dialects, load_providers
from sidecar.config.registry import load_models, load_profiles
from sidecar.config.settings import OPTIONS
from sidecar.effort.decision import Reason, show_fields
from sidecar.facts.dial import Level, at_least
from sidecar.facts.models import GRADES, Fields
from sidecar.facts.profiles import Quirk, When
from sidecar.facts.routes import TITLES
from sidecar.hosted.dialects import EVIDENCE, Dialect

# The load, its figure, and the peer that it is compared with.
_RATIOS = (
    ("one streamed event", "SSE CPU µs/event", "nginx"),
    ("a 1 KB request", "1KB CPU µs/request", "nginx"),
    ("a 200 KB agent request", "200KB CPU µs/request", "nginx-lua"),
    ("an 8 MB image request", "8MB CPU µs/request", "nginx-lua"),
)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |")


def commands() -> None:
    parent = click.Context(main, info_name="sidecar", terminal_width=96)
    for name in main.list_commands(parent):
        command = main.get_command(parent, name)
        assert command is not None
        command = copy(command)
        # A setting is explained once, under serve.
        settings = [] if name == "serve" else _settings_of(command)
        command.params = [param for param in command.params if param not in settings]
        command.add_help_option = False
        print(f"## {name}\n\n```\n{command.get_help(click.Context(command, parent, name))}\n```\n")
        if len(settings) == len(OPTIONS):
            print("Every flag of [`serve`](#serve) applies here too.\n")
        elif settings:
            flags = ", ".join(f"`{option.opts[0]}`" for option in settings)
            print(f"Of the flags of [`serve`](#serve), it also uses {flags}.\n")


def _settings_of(command: click.Command) -> list[click.Option]:
    """Told by the help text too, since `demo --template` is not the setting of that name."""
    return [
        param
        for param in command.params
        if isinstance(param, click.Option)
        and param.name in OPTIONS
        and (param.help or "").startswith(OPTIONS[param.name].help)
        and not param.hidden
    ]


def fixed_settings() -> None:
    keys = [f"`{key}`" for key, option in OPTIONS.items() if not option.reloads]
    print(f"These need a restart: {', '.join(keys)}.")


def reasons() -> None:
    table(("reason", "meaning"), ((f"`{reason}`", reason.meaning) for reason in Reason))


def grades() -> None:
    names = [model.evidence.grade for model in load_models().models]
    rows = ((f"`{grade}`", text, names.count(grade)) for grade, text in GRADES.items())
    table(("evidence", "meaning", "models"), rows)


def models() -> None:
    """One row for all the models that have the same tiers, default and kwargs."""
    groups: defaultdict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for model in sorted(load_models().models, key=lambda model: model.name.lower()):
        name, *facts, grade = row(model)
        groups[tuple(facts)].setdefault(grade, []).append(name)
    most_tiers_first = sorted(groups, key=lambda facts: (-facts[0].count(","), facts))
    rows = ((_by_grade(groups[facts]), *facts) for facts in most_tiers_first)
    table(("models, by evidence", *HEADINGS[1:-1]), rows)


def _by_grade(names: dict[str, list[str]]) -> str:
    return "<br>".join(
        f"`{grade}`: {', '.join(names[grade])}" for grade in GRADES if grade in names
    )


def quirks() -> None:
    rows = (
        (
            _releases(name, quirk.when),
            ", ".join(quirk.when.routes),
            quirk.why,
            _conditions(quirk),
        )
        for name, profile in load_profiles().by_name.items()
        for quirk in profile.quirks
    )
    merged = []
    for (engine, routes, why), alike in groupby(rows, lambda cells: cells[:3]):
        conditions = [cells[3] for cells in alike]
        # A row with no condition covers the others.
        only_with = " or ".join(conditions) if all(conditions) else ""
        merged.append((engine, routes, only_with, why))
    table(("engine", "routes", "only with", "why the plain rule does not hold"), merged)


def _releases(engine: str, when: When) -> str:
    bounds = {"from": when.since, "below": when.below}
    return " ".join([engine, *(f"{word} {bound}" for word, bound in bounds.items() if bound)])


def _conditions(quirk: Quirk) -> str:
    holds = {
        f"the `{quirk.when.encoder}` encoder": quirk.when.encoder,
        "no reasoning parser": quirk.when.without_parser,
        "a default effort": quirk.when.with_default,
        f"{quirk.when.behind} behind it": quirk.when.behind,
        "kwargs not seen to arrive": quirk.when.kwargs_unseen,
        "a stream": quirk.when.streaming,
    }
    return ", ".join(filter(holds.get, holds))


def providers() -> None:
    rows = (
        (f"`{name}`", "<br>".join(f"`{url}`" for url in provider.urls) or "give `--upstream`")
        for name, provider in load_providers().items()
    )
    table(("provider", "base URLs"), rows)


def evidence() -> None:
    print("; ".join(f"**{grade}** {meaning}" for grade, meaning in EVIDENCE.items()) + ".")


def dialects() -> None:
    rows = []
    for _, group in groupby(load_dialects(), lambda dialect: dialect.name):
        first, *others = group
        routes = [d.api for d in (first, *others) if d.knows]
        covered = ", ".join(TITLES[api] for api in routes) or f"a guess, on {TITLES[first.api]}"
        evidence = f"{first.evidence}. {first.note}".strip(". ")
        off = _fields(first.ladder.tiers[Level.OFF]) if Level.OFF in first.ladder.tiers else "-"
        rows.append((first.name, f"`{first.example}`", covered, off, _levels(first), evidence))
    table(("dialect", "for example", "covers", "off", "thinking", "evidence"), rows)


def _levels(dialect: Dialect) -> str:
    """The fields that every thinking tier sends, and then the one that tells them apart."""
    ladder = dialect.ladder
    tiers = {level: ladder.tiers[level] for level in ladder.levels}
    if not tiers:
        return "nothing"
    first, *others = tiers.values()
    shared = {key: value for key, value in first.items() if all(o[key] == value for o in others)}
    lines = [_fields(shared)] if shared else []
    for key in sorted(first.keys() - shared.keys()):
        values = (
            (str(level) if fields[key] == str(level) else f"{fields[key]} for {level}")
            + " (Responses only)" * (level in dialect.barred)
            for level, fields in tiers.items()
        )
        lines.append(f"`{key}`: {', '.join(values)}")
    lines += (
        f"{asked} gets {ladder.nearest(asked)}"
        for asked in ladder.rounds
        if ladder.nearest(asked) != at_least(asked, ladder.levels)
    )
    return "<br>".join(lines)


def _fields(fields: Fields) -> str:
    shown = show_fields(fields).replace('"', "")
    return f"`{shown}`" if fields else shown


def _saved(name: str) -> dict[str, dict[str, float]]:
    return json.loads(Path(__file__).with_name(name).read_text())


def ratios() -> None:
    medians = _saved("performance.json")
    rows = (
        (load, peer, f"{medians['sidecar'][key] / medians[peer][key]:.2f}x")
        for load, key, peer in _RATIOS
    )
    table(("CPU time for", "against", "sidecar"), rows)


def features() -> None:
    timed = json.loads(Path(__file__).with_name("features.json").read_text())
    rows = (
        (name, sizes, *(f"{ms:.2f}" if ms < 10 else f"{ms:.0f}" for ms in figures), "")[:4]
        for name, sizes, figures in timed
    )
    table(("feature", "sizes", "small, ms", "large, ms"), rows)


def figures(name: str, heading: str) -> None:
    columns = _saved(name)
    first, *_ = columns.values()
    rows = (
        (key, *(f"{column[key]:,}" if key in column else "" for column in columns.values()))
        for key in first
    )
    table((heading, *columns), rows)
