"""The manual's pages, taken apart into examples, commands, links and tables."""

import re
import shlex
from dataclasses import dataclass
from itertools import dropwhile, groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_OPERATORS = {"|", "&", "&&", "||", ";", "<", ">"}


@dataclass(frozen=True)
class Block:
    line: int
    code: str


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @property
    def text(self):
        return self.path.read_text()

    @property
    def prose(self):
        return _FENCE.sub("", self.text)

    def blocks(self, *languages):
        text = self.text
        found = (match for match in _FENCE.finditer(text) if match[1] in languages)
        return [Block(text.count("\n", 0, match.start(2)), match[2]) for match in found]

    def commands(self):
        """The arguments of each `wakelog` command in a shell example."""
        lines = [line for block in self.blocks("sh", "bash") for line in _lines(block)]
        lines += [line[2:] for block in self.blocks("console") for line in _lines(block) if line[:2] == "$ "]
        for line in lines:
            for is_operator, words in groupby(shlex.split(line, comments=True), _OPERATORS.__contains__):
                words = list(dropwhile(("./x", "uv", "run").__contains__, words))
                if not is_operator and words[:1] == ["wakelog"]:
                    yield words[1:]

    def mentions(self):
        """The words after `wakelog` in inline code, where arguments may be left out or stood in for."""
        return [code.split()[1:] for code in code_in(self.prose) if code.startswith("wakelog ")]

    def links(self):
        targets = re.findall(r'(?:\]\(|src="|srcset=")([^)"\s]+)', re.sub(r"`[^`]*`", "", self.prose))
        return [target for target in targets if not re.match(r"\w+:", target)]

    def anchors(self):
        headings = re.findall(r"^#+ (.*)", self.prose, re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def rows(self, heading="", first_column=""):
        """The cells of the tables under a heading, or of all tables whose first column has this title."""
        prose = self.prose.partition(f"## {heading}\n")[2].partition("\n## ")[0] if heading else self.prose
        for table in re.findall(r"(?:^\|.*\n)+", prose, re.M):
            titles, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines())
            if first_column in ("", titles[0]):
                yield from rows


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def _lines(block):
    return block.code.replace("\\\n", "").splitlines()


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def having(*languages):
    return [page for page in PAGES.values() if page.blocks(*languages)]
