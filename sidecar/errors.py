"""Every error that reaches a user. Each message names the cause and the next step.

SidecarError
├── InvalidEffort        the caller's fault: a 400
├── BodyTooComplex       the caller's too: a body past a stated limit
├── SettingsError        the operator's: a flag, a variable, or a config or registry file
├── TemplateError        the template's: it does not compile, or it breaks a limit
└── Unavailable          nobody's: no template or engine could be had
"""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class SidecarError(Exception):
    exit_code = 1


class InvalidEffort(SidecarError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field, self.problem = field, problem


class BodyTooComplex(SidecarError):
    pass


class SettingsError(SidecarError):
    exit_code = 2


class TemplateError(SidecarError):
    pass


class Unavailable(SidecarError):
    exit_code = 3


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A sentence naming the valid word that is nearest to a misspelt one; empty if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in valid}
    typed = word.lower()[:100]
    containing = [candidate for candidate in by_lower if len(typed) > 2 and typed in candidate]
    nearest = get_close_matches(typed, by_lower, n=1, cutoff=0.6) or containing
    return f"Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def choices_hint(word: str, valid: Collection[str], plural: str) -> str:
    """Lists the valid words, after the one that `word` misspells, if it misspells any."""
    return f"{did_you_mean(word, valid)} The {plural} are {', '.join(valid)}.".lstrip()


def printable(text: str) -> str:
    """Other people's text on one line, with terminal escapes shown instead of obeyed."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
