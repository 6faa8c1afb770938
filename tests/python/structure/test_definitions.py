"""The linker merges the members of two classes of one name, and says nothing."""

import collections
import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
_DEFINITION = (
    r"(?:class|struct|union|enum(?: class)?) (?:MEMLANE_API |alignas\(\w+\) )?"
    r"(\w+)(?: final)?(?: : | \{)"
)


def shared_types(source):
    """Those that other files can see. It relies on the formatter's layout."""
    spaces = []
    for line in source.read_text().splitlines():
        if opened := re.fullmatch(r"(?:inline )?namespace ?([\w:]*) \{", line):
            spaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            spaces.pop()
        elif (defined := re.match(_DEFINITION, line)) and all(spaces):
            yield "::".join([*spaces, defined[1]])


def test_no_type_of_the_library_is_defined_in_two_files():
    files = collections.defaultdict(set)
    for source in (*ROOT.glob("src/**/*.?pp"), *ROOT.glob("include/**/*.hpp")):
        for name in shared_types(source):
            files[name].add(str(source.relative_to(ROOT)))
    assert files["memlane::Pool"] == {"include/memlane/pool.hpp"}
    assert {name: where for name, where in files.items() if len(where) > 1} == {}
