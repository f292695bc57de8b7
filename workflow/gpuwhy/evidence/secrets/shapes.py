"""Secrets that show what they are: vendors' tokens and private keys.

Only detect-secrets' patterns are used. Its plugins can also ask a vendor whether a key is live, and never do here.
"""

import importlib
import re
from collections.abc import Iterator
from functools import cache

Span = tuple[int, int]

# Its other plugins go by entropy or by a label, and would take checksums, mangled names and `pad_token` for secrets.
_PLUGINS = (
    "aws azure_storage_key discord github_token gitlab_token mailchimp openai pypi_token sendgrid slack square_oauth "
    "stripe telegram_token twilio"
)
# What it has no rule for, model hubs and inference services above all, or a rule that stops short of the token's end.
_OTHERS = re.compile(
    r"(?:hf|api_org|gsk|r8|npm)_[A-Za-z0-9]{30,}|(?:github_pat|wandb_v1)_\w{30,}|AIza[\w-]{35}|ya29\.[\w-]{30,}"
    r"|(?:sk|nvapi|xai|pplx)-(?=[\w-]{0,40}[A-Z\d])[\w-]{30,}|xox[abprs]-[\w-]{20,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"
)
_PRIVATE_KEY = re.compile(  # to its end, or as far as it was printed
    r"-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"(?:(?:(?!-----).){40,20000}-----END [A-Z\d ]{0,40}-----|(?:(?:\s|\\[rn])+[A-Za-z\d+/=]{16,})+)",
    re.DOTALL,
)
_WORD = re.compile(r"(?<![\w+/=:.-])[\w+/=:.-]{20,}", re.ASCII)
# Each token has such a stretch. Most jobs meet none, and so are spared the scanner's import, which takes 0.1 s.
_DENSE = re.compile(r"(?<![\w-])(?=[\w-]{20})(?:[\w-]*?[A-Z]|[\w-]*?[a-z\d]{20})|xox.-", re.ASCII)
_REST = re.compile(r"[\w-]*", re.ASCII)
_LONGEST_WORD = 4096  # some of the rules take quadratic time


@cache
def _rules() -> list[re.Pattern[str]]:
    from detect_secrets.plugins.base import RegexBasedDetector

    modules = {importlib.import_module(f"detect_secrets.plugins.{name}").__name__ for name in _PLUGINS.split()}
    plugins = [each for each in RegexBasedDetector.__subclasses__() if each.__module__ in modules]
    return [_OTHERS, *(rule for plugin in plugins for rule in plugin().denylist)]


def spans(text: str) -> Iterator[Span]:
    yield from (match.span() for match in _PRIVATE_KEY.finditer(text))
    for word in _WORD.finditer(text):
        if _DENSE.search(word[0]):
            start, end = word.start(), min(word.end(), word.start() + _LONGEST_WORD)
            for match in (match for rule in _rules() for match in rule.finditer(text, start, end)):
                # Inside a longer run of letters, as in a mangled name or in base64, it is chance.
                before = text[max(match.start() - 2, 0) : match.start()]
                if not before[-1:].isalnum() or before.startswith("\\"):
                    rest = _REST.match(text, match.end())
                    yield match.start(), rest.end() if rest else match.end()
