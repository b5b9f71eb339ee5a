"""Which known model a served name, hub id, path or file name stands for.

Packaging suffixes are an open set, so any suffix is accepted unless it marks another model. A
missed match only leaves a request untouched, while a wrong one sends the wrong fields: in doubt,
a word is a marker.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sidecar.facts.dial import WORDS, normalise
from sidecar.facts.models import Model

# What stands in for the name of a model that is in no registry: one whose ladder was read from the
# engine, and one whose template the operator gave.
LEARNED, CUSTOM = "learned-template", "custom-template"

_LONGEST_ID = 1024

# A dot between two digits belongs to a version or a size; any other is a separator.
_TOKEN = re.compile(r"(?:[^\W_]|(?<=\d)\.(?=\d))+")
# `Org_Model`, `models--Org--Model`, `gateway:Model` and `vendor.Model`.
_AFTER_PREFIX = re.compile(r"_|--|:|(?<=[a-z])\.")

# Path segments that say nothing about the model, so the one above them decides.
_FILLER = re.compile(
    r"""
    [0-9a-f]{7,64} | snapshots | blobs | resolve | main | master | latest | original | hf | \d
    | (model|weights|ggml-model)([-_.](i?q\d\w*|b?f\d+))?(\.gguf|\.safetensors)?
    | chat_template\.(jinja|json) | tokenizer_config\.json
    | (ud-)?(i?q\d\w*|(nv|mx)?b?fp?\d+|int\d|\dbit|awq|gptq|gguf)(\.gguf)?
    """,
    re.VERBOSE,
)

# Words that mark another model wherever they stand.
_OTHER_MODEL = re.compile(
    r"""
    [ae]?\d+(\.\d+)?[bt] | \d+x\d+b                                           # sizes
    | (20)?2\d(0[1-9]|1[0-2])([0-3]\d)? | (?!1024)(0[1-9]|1[0-2])[0-3]\d | 202\d  # dates
    | base | pt | pretrain(ed)? | instruct | (no)?think(ing)? | reason(ing|er) | preview
    | \w*distill\w* | \w*(un|de)censor\w* | \w*(abliterat|obliterat|derestrict)\w* | ablated
    | heretic | unfiltered | unleashed | unaligned | jailbroken | nsfw | roleplay | e?rp
    | merged? | slerp | fusion | sft | [dgikos]r?po | simpo | rl(hf|vr)? | q?lora | adapter
    | ft | finetun\w* | tuned? | reap\d* | pruned | claude | opus | sonnet | gemini | fable
    | draft(er)? | dflash\d* | dspark\d* | eagle[\d.]* | medusa | speculator | assistant
    | mmproj | projector
    | coder | math | vl | omni | audio | tts | asr | ocr | embed(ding)?s? | rerank(er)?
    | (safe)?guard | reward | prm | prover | medical | legal
    """,
    re.VERBOSE,
)

# Words that name a sibling when they follow the name directly, and a build after a quant word.
_OTHER_MODEL_IF_FIRST = re.compile(
    r"""
    v?\d{1,2}(\.\d+)* | \d{3}m | \d\.\d+[a-z] | v | x | it | chat | code | vision | exp | next
    | flashx? | pro | max | plus | ultra | turbo | air | lite | light(ning)? | mini | nano | micro
    | tiny | small | medium | large | super | zero | terminus | speciale | her | bit | bpw
    """,
    re.VERBOSE,
)

# Ollama tags that read as a known model's name, but were moved to another model: Qwen3's to the
# thinking-only 2507 releases, and R1's default to an 8B distill.
_MOVED_TAGS = frozenset({"qwen3:4b", "qwen3:30b-a3b", "qwen3:235b-a22b", "deepseek-r1:latest"})
# What may follow a listed tag. The set is closed, since `llama3.1:8b-text` is a base model.
_TAG_BUILD = re.compile(r"i?q\d|[01ksml]|(nv|mx)?b?fp?\d+|int\d|qat|mlx|mtp|cloud")

_NUMBER = re.compile(r"\d+(?:\.\d+)*")
# One letter of these tells two models apart: Laguna-S and Laguna-XS, GLM-4.5 and GLM-4.5V.
_SHORT_MARK = re.compile(r"[a-z]{1,2}|[\d.]+v")


class Name(NamedTuple):
    """A request's `model`, split at a `:LEVEL` suffix."""

    base: str
    suffix: str | None = None


def split_name(name: str) -> Name:
    base, _, suffix = name.rpartition(":")
    word = normalise(suffix) if base else None
    return Name(base, word) if word and word in WORDS else Name(name)


def _tokens(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(text.lower()))


def _marks_another_model(tokens: Iterable[str]) -> bool:
    return any(_OTHER_MODEL.fullmatch(token) for token in tokens)


def _is_packaging(suffix: tuple[str, ...]) -> bool:
    counts_bits = suffix[1:2] in (("bit",), ("bpw",))
    if suffix and not counts_bits and _OTHER_MODEL_IF_FIRST.fullmatch(suffix[0]):
        return False
    return not _marks_another_model(suffix)


def _telling_segment(model_id: str) -> str:
    segments = re.split(r"[/\\]", model_id.strip().lower())
    telling = (part for part in reversed(segments) if part and not _FILLER.fullmatch(part))
    return next(telling, "").partition("@")[0].removeprefix("models--")


def _is_typo(typed: tuple[str, ...], name: tuple[str, ...]) -> bool:
    """Lost punctuation, or one slip among the letters. Other digits make another model."""
    ours, theirs = (_NUMBER.findall(" ".join(tokens)) for tokens in (name, typed))
    wrong, right = ("".join(tokens).replace(".", "") for tokens in (typed, name))
    if wrong == right:
        return all(number in ours for number in theirs if "." in number)
    marks = set(filter(_SHORT_MARK.fullmatch, name))
    return ours == theirs and marks <= set(typed) and _is_one_slip(wrong, right)


def _is_one_slip(wrong: str, right: str) -> bool:
    pairs = enumerate(zip(wrong, right, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(wrong), len(right)))
    typed, meant = wrong[at:], right[at:]
    if typed == meant[1:] or typed == meant[1::-1] + meant[2:]:
        return True  # a letter dropped, or two swapped
    # At the edge of a word, another letter names a sibling: GLM-4.6V, MiniMax-H3, Ring and Ling.
    is_inside = at > 0 and len(typed) > 1 and wrong[at - 1 : at + 2].isalpha()
    return is_inside and typed[1:] in (meant, meant[1:])


class ModelIndex:
    """The registry's models, by every name that they go by. A later model replaces an earlier."""

    def __init__(self, models: Iterable[Model]) -> None:
        self.models = tuple({_tokens(model.name): model for model in models}.values())
        self._by_tokens: dict[tuple[str, ...], Model] = {}
        for model in self.models:
            organisation = _tokens((model.repo or "").rpartition("/")[0])
            for name in map(_tokens, (model.name, *model.aliases)):
                self._by_tokens[name] = self._by_tokens[organisation + name] = model
        self._by_tag = {tag.lower(): model for model in self.models for tag in model.tags}
        self._longest_name = max(map(len, self._by_tokens), default=0)
        self._cached_match = lru_cache(maxsize=256)(self._match)

    def find(self, model_id: str) -> Model | None:
        return self._cached_match(model_id) if len(model_id) <= _LONGEST_ID else None

    def suggestion(self, model_id: str) -> str:
        """A sentence naming the model that an unknown id misspells; empty if it misspells none."""
        tokens = _tokens(_telling_segment(model_id[:_LONGEST_ID]))
        for length in range(min(len(tokens), self._longest_name), 0, -1):
            if _is_packaging(tokens[length:]):
                for name, model in self._by_tokens.items():
                    if tokens[:length] != name and _is_typo(tokens[:length], name):
                        return f"Did you mean {model.name!r}?"
        return ""

    def _match(self, model_id: str) -> Model | None:
        segment = _telling_segment(model_id)
        if model := self._named_by(segment):
            return model
        for cut in _AFTER_PREFIX.finditer(segment):
            prefix, model = segment[: cut.start()], self._named_by(segment[cut.end() :])
            if model and self._is_owner(prefix, model):
                return model
        return None

    def _is_owner(self, prefix: str, model: Model) -> bool:
        """Whether `prefix` only says where the model came from."""
        repeated = self._named_by(prefix.partition("_")[2]) is model  # llama.cpp: org_repo_file
        return repeated or not _marks_another_model(_tokens(prefix))

    def _tagged(self, text: str) -> Model | None:
        for tag in sorted(filter(text.startswith, self._by_tag), key=len, reverse=True):
            model, rest = self._by_tag[tag], text[len(tag) :]
            words = set(_tokens(rest)).difference(_tokens(model.name))
            if rest[:1] in ("", "-") and all(map(_TAG_BUILD.fullmatch, words)):
                return model
        return None

    def _named_by(self, text: str) -> Model | None:
        if model := self._tagged(text):
            return model
        if text in _MOVED_TAGS:
            return None
        tokens = _tokens(text)
        for length in range(min(len(tokens), self._longest_name), 0, -1):
            if model := self._by_tokens.get(tokens[:length]):
                return model if _is_packaging(tokens[length:]) else None
        return None
