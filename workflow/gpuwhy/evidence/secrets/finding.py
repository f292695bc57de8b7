"""Where a text or a command holds a secret, going by what stands around it."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal

from gpuwhy.evidence.secrets import names, shapes
from gpuwhy.evidence.secrets.shapes import Span

# In code, only a quoted value is a constant. In a config file, a password runs to the end of its line.
Syntax = Literal["text", "code", "config"]

_LONGEST_NAME, _LONGEST_VALUE = 80, 8192
_NAME_START = re.compile(r"[\w.-]*", re.ASCII)  # matched backwards
_NAME_END = re.compile(r"[\w-]*", re.ASCII)
_ASSIGNS = re.compile(
    r"""(?:\\?["'])?(?:\[\d*)?\]{0,2} [ \t]*
        (?: :[ ]?[\w\[\]| ]{1,30}[ ]=[ ] | :=|=>|\?=|={1,2} | :-|:(?!:) ) [ \t]* (?:(?:!!str|&[\w-]+)[ ])?
        (?: (?:[|>][-+]?)? \r?\n [ \t]+ (?:-[ ])? (?![\w"'-]+:\s) | [\[(] \s* (?=["']) )?""",
    re.VERBOSE,
)
# After an option: in a shell, a printed list, a YAML list, or a call that gives its default.
_FOLLOWS = re.compile(
    r"""["'],[^()]{0,200}?\bdefault[ ]?=[ ]? | ["']?(?: ,\s* | \r?\n\s*-[ ]+ | [ \t]+(?:\\\r?\n\s*)? ) (?!["']?-)""",
    re.VERBOSE,
)
_FOLLOWS_CAPITALS = re.compile(
    r"""(?:["'], ?| +)(?=["'](?![A-Z_]+["']))"""
)  # getenv("API_KEY", "x") and #define API_KEY "x"
_LONG_STRING = re.compile(r'"""(.{1,8000}?)"""', re.DOTALL)
_QUOTED = re.compile(r"""[bfru]?(?:'[^'\n]*'|"(?:[^"\\\n]|\\.)*")+|\\"(?:(?!\\").)*\\\"""")
_IN_WORD = r"""\\[^nr\n]|(?!["'](?:[\s,:\]})]|$)|</|\\[nr])\S"""
_WORD = re.compile(rf"(?:{_IN_WORD}){{1,{_LONGEST_VALUE}}}")
_FIELD = re.compile(rf"(?:(?![&;,][\w-]{{1,40}}=)(?:{_IN_WORD})){{1,{_LONGEST_VALUE}}}")  # one of a=1&b=2
_LINE = re.compile(r"(?:(?!\s+#|\s+[\w-]+[=:]|\s+--)[^\r\n]){1,500}")
_OF_SECRETS = re.compile(r"(?im)^( *)(?:secrets|credentials|passwords|api[-_]?keys):((?:\r?\n\1 .*)+)")
_ENTRY = re.compile(r"""(?m)[:-] ["']?([^\s"']+)["']?\r?$""")
_SPACED_URL = re.compile(r"\S*?://([^\s/:]*:(?!\d+\s|[{$])[^/]* [^/]*)@\S+$")
_WHOLE_OPTION = re.compile(r"(-{0,2}[\w.+-]+)=(.+)", re.DOTALL)

_VALUE = r"""(?P<value>'[^'\n]+'|"[^"\n]+"|[^\s"']+)"""
_SAME_COMMAND = r"\b[^\n|;&]{0,500}?\s"
# Each with a word that it needs, in lower case.
_OF_TOOLS = {
    "curl": rf"""curl{_SAME_COMMAND}(?:-[a-zA-Z]*[uU] ?|--(?:proxy-)?user[ =])(?=["']?[^\s:]*:){_VALUE}""",
    "mysql": rf"mysql\w*{_SAME_COMMAND}-p{_VALUE}",
    "--": rf"""--(?:[\w-]*auth|user|login)[ =](?=["']?[A-Za-z][^\s:]*:(?!\d+\s|\d+$)){_VALUE}""",
    "sshpass": rf"sshpass +-p ?{_VALUE}",
    "login": rf"(?:(?:docker|podman|helm|oras|az)\b[\w ]* login{_SAME_COMMAND}-p ?"
    rf"|wandb login(?: --\w+)* (?!-)(?=\S{{16}})){_VALUE}",
    "mongo": rf"mongo(?:sh|dump|restore|import|export)?{_SAME_COMMAND}-p {_VALUE}",
    "redis-": rf"redis-(?:cli|benchmark){_SAME_COMMAND}-a {_VALUE}",
}
_OTHERS = {
    # A password may hold any sign, so it runs to the last @. A port, or an image's digest, shows that there is none.
    "://": r"""://(?P<value>(?:[^\s/:@"'<]*:(?!(?:\d+|\$?\{\w+\}|\$\w+)[/?])(?:(?!://|["'],)\S){1,300}"""
    r"""|[^\s/:"'<]+:[^\s/"']{1,300}|(?=[\w.~%-]{12})[\w.~%-]+))@(?!sha256:)(?=[\w\[{$<])""",
    "authorization": r"""(?i:authorization)["']?\]? ?[:=,] ?[bf]?["']?(?i:bearer|basic|token|api-?key|key|bot) +"""
    r"""(?P<value>[^\s"',\\]+)""",
    "bearer": r"(?i:bearer) (?=[A-Za-z._~+/-]{0,100}\d)(?P<value>[\w.~+/-]{8,}=*)",
    "cookie": r"""(?i:cookie)["']?: ?["']?(?P<value>[\w.-]+=[^\r\n"']+)""",
    "auth": r"""(?:auth ?= ?|Auth)\(["'][^"'\n]*["'], ?(?P<value>'[^'\n]+'|"[^"\n]+")""",
    "password": rf"(?m)(?:\b(?:machine|login)[ \t]+\S+\s+password[ \t]+{_VALUE}"
    r"(?=[ \t]*\r?$|[ \t]+(?:login|account)))",
    "value:": rf"name: \w*(?:PASSWORD|SECRET|TOKEN|API_KEY)\s+value: {_VALUE}",  # as Kubernetes gives a variable
    "</": r"<(?i:[\w-]{0,20}(?:password|secret|api-?_?key))>(?P<value>[^<\n]+)</",
}
_TOOL_RULES, _RULES = (
    {word: re.compile(rule) for word, rule in each.items()} for each in (_OF_TOOLS, _OF_TOOLS | _OTHERS)
)
_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")  # lower() may change the length


def in_text(text: str, syntax: Syntax = "text") -> Iterator[Span]:
    lowered = lower if len(lower := text.lower()) == len(text) else text.translate(_LOWER)
    yield from shapes.spans(text)
    yield from _by_rules(text, lowered, _RULES)
    for block in _OF_SECRETS.finditer(text) if syntax == "config" else ():
        yield from (each.span(1) for each in _ENTRY.finditer(text, *block.span(2)) if names.looks_random(each[1]))
    end = 0
    for hint in names.HINT.finditer(lowered):
        if hint.start() >= end:
            start = hint.start() - _length(_NAME_START, text[max(hint.start() - _LONGEST_NAME, 0) : hint.start()][::-1])
            end = hint.end() + _length(_NAME_END, text, hint.end())
            if end - start <= _LONGEST_NAME and (span := _labelled(text, start, end, syntax)):
                yield span
                end = max(end, span[1] - _LONGEST_NAME)


def in_command(words: Sequence[str]) -> list[list[Span]]:
    """For each word. Unlike a line of text, a command shows where a value ends, whatever signs it holds."""
    found = [list(in_text(word)) for word in words]
    for i, word in enumerate(words):
        before = words[i - 1] if i else ""
        joined = None if re.fullmatch(r"-[a-z]*c", before) and " " in word else _WHOLE_OPTION.fullmatch(word)
        if re.fullmatch(r"-[\w.-]+", before) and not word.startswith("--") and names.is_secret(before, word):
            found[i].append((0, len(word)))
        elif (
            i > 1 and (0, len(before)) in found[i - 1] and re.fullmatch(r"\w[\w-]+", word) and names.looks_random(word)
        ):
            found[i].append((0, len(word)))  # an option may take several keys
        elif joined and names.is_secret(names.as_setting(joined[1]), joined[2]):
            found[i].append(joined.span(2))
        elif url := _SPACED_URL.match(word):
            found[i].append(url.span(1))
    line = " ".join(re.sub(r"""[\s"'|;&]""", "_", word) for word in words)
    starts = list(accumulate((len(word) + 1 for word in words), initial=0))
    for start, end in _by_rules(line, line.lower(), _TOOL_RULES):
        i = starts.index(end + 1) - 1
        if not re.fullmatch(r"-[a-z]*c", words[i - 1]):
            found[i].append((start - starts[i], len(words[i])))
    return found


def _length(pattern: re.Pattern[str], text: str, start: int = 0) -> int:
    return len(match[0]) if (match := pattern.match(text, start)) else 0


def _by_rules(text: str, lowered: str, rules: dict[str, re.Pattern[str]]) -> Iterator[Span]:
    for match in (match for word, rule in rules.items() if word in lowered for match in rule.finditer(text)):
        start, end = _inside_quotes(text, *match.span("value"))
        if names.is_literal(text[start:end].split(":", 1)[-1]):
            yield start, end


def _inside_quotes(text: str, start: int, end: int) -> Span:
    for quote in ('\\"', '"', "'"):
        if end - start >= 2 * len(quote) and text.startswith(quote, start) and text.endswith(quote, start, end):
            return start + len(quote), end - len(quote)
    return start, end


def _labelled(text: str, start: int, end: int, syntax: Syntax) -> Span | None:
    """The value that follows the name between these places, if it is a secret."""
    name, before = text[start:end], text[max(start - _LONGEST_NAME, 0) : start]
    if not name.startswith("-") and name.lower() in ("key", "token") and (word := re.search(r"(\w+)[ /]\Z", before)):
        spoken = f"{word[1]}_{name}"  # "API key: x" and "first token: x"
        name = spoken if names.kind_of(spoken) in (None, "certain") else name
    starts_line = not before.rpartition("\n")[2].removeprefix("export").strip(" \t-#")
    if before.endswith(("?", "&")) or (syntax == "config" and starts_line):
        name = names.as_setting(name)
    if (kind := names.kind_of(name)) is None:
        return None
    is_option = name.startswith("-")
    between = None if is_option and text.startswith(":", end) else _ASSIGNS.match(text, end)
    if not between and (is_option or name.isupper()) and not re.search(r"""[\[,{] ?["']\Z""", before * (not is_option)):
        between = (_FOLLOWS if is_option else _FOLLOWS_CAPITALS).match(text, end)
    if not between:
        return None
    at, opened = between.end(), before[-1:] if before.endswith(("'", '"')) and between[0] == "=" else ""
    if (
        opened and not text.startswith(opened, at) and (close := text.find(opened, at, at + 500)) > 0
    ):  # "--password=a b"
        span = at, close if is_option and "\n" not in text[at:close] else at + _length(_FIELD, text, at)
    elif re.match(r"""["'](?:[,)]| [+%])""", text[at : at + 3]) and before.rpartition("\n")[2].count(text[at]) % 2:
        return None  # the quote ends a string, as in print("password:", password, "x")
    elif long := _LONG_STRING.match(text, at):
        span = long.span(1)
    elif quoted := _QUOTED.match(text, at):
        if re.match(r"f.*\{", quoted[0]):
            return None
        span = _inside_quotes(text, at + (text[at] in "bfru"), quoted.end())
    else:
        starts_word = name.isupper() and not before.endswith(("?", "&", ";", ","))  # a shell's variable
        is_phrase = kind == "password" and starts_line and not is_option and (syntax == "config" or between[0] != "=")
        value = text[
            at : at + _length(_LINE if is_phrase else _WORD if is_option or starts_word else _FIELD, text, at)
        ].rstrip()
        if not (syntax == "config" and starts_line):
            value = value.rstrip(",;)]") if "{" in value else value.rstrip(",;)]}")
        is_prose = names.is_plain(value) and "=" not in between[0] and (syntax == "code" or len(value) < 4)
        if is_prose or (
            syntax == "code" and not (is_option and "," not in between[0]) and not _is_noted(before, value)
        ):
            return None
        span = at, at + len(value)
    return span if names.is_secret(name, text[span[0] : span[1]]) else None


def _is_noted(before: str, value: str) -> bool:
    """Whether a bare value in code is inside a string or a comment, and is no expression."""
    line = before.rpartition("\n")[2]
    inside = "#" in line or "//" in line or line.count('"') % 2 == 1 or line.count("'") % 2 == 1
    return inside and names.looks_random(value) and not re.search(r"[(\[{]|^[a-z_.]+$", value)
