"""The manual's pages, and the examples, links and anchors in them."""

import re
import shlex
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
_PROGRAM = re.compile(r"(\w+=\S+ )*(ensue|torchrun|curl|python -m) ")


def _tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        yield token
        yield from token.children or ()


@dataclass(frozen=True)
class Command:
    words: list[str]
    shown: list[str]  # the lines of its output that the page shows


def examples(page):
    """In order: the source of each Python block, and each command in a block or a sentence."""
    for token in _tokens(page):
        if token.type == "fence" and token.info == "python":
            yield token.content
        elif token.type in ("fence", "code_inline"):
            yield from _commands(token.content.replace("\\\n", " ").splitlines())


def _commands(lines):
    """What stands between a prompt and the next is output."""
    for number, line in enumerate(lines):
        if line.startswith("$ "):
            output = takewhile(lambda later: not later.startswith("$ "), lines[number + 1 :])
            yield Command(_words(line), list(output))
        elif _PROGRAM.match(line):
            yield Command(_words(line), [])


def _words(line):
    """Without the prompt, variables, comment and redirections."""
    words = dropwhile(lambda word: "=" in word, shlex.split(line.removeprefix("$ "), comments=True))
    return list(takewhile(lambda word: word not in ("|", ">", "&", "&&"), words))


def relative_links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _tokens(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = list(_tokens(page))
    headings = (tokens[number + 1].content for number, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
