"""Reads the manual. `manual.py FOLDER` writes its C++ and CUDA blocks there, to be included."""

import collections
import dataclasses
import re
import shutil
import sys
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


@dataclasses.dataclass(frozen=True)
class Block:
    #: PAGE/HEADING.LANGUAGE. A second block of one language under a heading has HEADING-2.
    name: str
    language: str
    path: Path
    line: int
    text: str

    def __str__(self):
        return self.name


class Page:
    def __init__(self, path):
        self.path = path
        self.anchors, self.links, self.spans, self.blocks, self.tables = [], [], [], [], []
        self._counts = collections.Counter()
        tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())
        for before, token in zip([None, *tokens], tokens):
            if token.type in ("fence", "code_block"):
                self._add_block(token)
            elif token.type == "table_open":
                self.tables.append([])
            elif token.type == "tr_open":
                self.tables[-1].append([])
            elif token.type == "inline":
                self._add_text(token, before.type)

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    def _add_block(self, token):
        heading, language = self.anchors[-1], token.info
        self._counts[heading, language] += 1
        count = self._counts[heading, language]
        name = f"{self.path.stem}/{heading}{f'-{count}' if count > 1 else ''}.{language}"
        self.blocks.append(Block(name, language, self.path, token.map[0] + 2, token.content))

    def _add_text(self, token, opening):
        spans = [child.content for child in token.children if child.type == "code_inline"]
        self.spans += spans
        for child in token.children:
            if target := child.attrGet("href") or child.attrGet("src"):
                self.links.append(target)
        if opening in ("th_open", "td_open"):
            self.tables[-1][-1].append(spans)  # A cell is the list of its code spans.
        elif opening == "heading_open":
            # As GitHub makes them.
            words = "".join(child.content for child in token.children).lower()
            anchor = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
            repeats = self._counts[anchor]
            self._counts[anchor] += 1
            self.anchors.append(f"{anchor}-{repeats}" if repeats else anchor)


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
BLOCKS = {block.name: block for page in PAGES for block in page.blocks}


def blocks_in(*languages):
    return [block for block in BLOCKS.values() if block.language in languages]


def write_for_inclusion(folder):
    """A `text` block becomes a string literal."""
    shutil.rmtree(folder, ignore_errors=True)
    for block in blocks_in("cpp", "cuda", "text"):
        file = folder / f"{block.name}.inc"
        file.parent.mkdir(parents=True, exist_ok=True)
        code = f'#line {block.line} "{block.path}"\n{block.text}'
        file.write_text(f'R"({block.text})"\n' if block.language == "text" else code)


if __name__ == "__main__":
    write_for_inclusion(Path(sys.argv[1]))
