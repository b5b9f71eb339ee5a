"""From what a user typed as TARGET to a template."""

from pathlib import Path

from sidecar.errors import Unavailable
from sidecar.facts.model_ids import ModelIndex
from sidecar.facts.models import Model
from sidecar.template.sources import Template, from_path

_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf")


def is_path(target: str) -> bool:
    looks_local = target.startswith(("/", ".", "~")) or target.lower().endswith(_FILE_SUFFIXES)
    return looks_local or Path(target).exists()


def find_template(
    target: str, model: Model | None, index: ModelIndex, revision: str | None, offline: bool
) -> Template:
    if is_path(target):
        return from_path(Path(target), revision)
    if model and not model.has_template:
        raise Unavailable(
            f"{model.name} has no Jinja template: engines build its prompt in code. "
            "Check it on a running engine with `sidecar doctor`."
        )
    from sidecar.template import hub  # a local file should not pay for importing the client

    repo = _repository(target, model, index)
    # With only a name to go by, a cached quantised copy is as good, and is likely what is served.
    copies = [] if "/" in target else [r for r in hub.cached_repos() if index.find(r) is model]
    for candidate in (repo, *copies):
        if template := hub.from_cache(candidate, revision):
            return template
    if offline:
        raise Unavailable(f"{repo} is not in the Hugging Face cache, and --offline is set.")
    return hub.from_hub(repo, revision)


def _repository(target: str, model: Model | None, index: ModelIndex) -> str:
    if "/" in target:
        # A repository may carry its own template, so it is not swapped for the registry's.
        repo = "/".join(target.rstrip("/").split("/")[-2:]).partition(":")[0]
        is_listed = model and model.repo and model.repo.lower() == repo.lower()
        return model.repo if model and model.repo and is_listed else repo
    if model and model.repo:
        return model.repo
    if model:
        raise Unavailable(
            f"The registry entry for {model.name} names no hub repository to fetch from."
        )
    problem = f"{target!r} is neither a file nor a known model. {index.suggestion(target)}"
    raise Unavailable(f"{problem.rstrip()} For another model, give its hub repository as ORG/NAME.")
