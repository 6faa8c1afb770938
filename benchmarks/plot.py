"""Draws the JSON of one run of memlane_replay or memlane_transfers."""

import argparse
from pathlib import Path

from suite.plots import DRAWINGS, render
from suite.reading import BadInput, read_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="written by the program's --json")
    parser.add_argument("picture", type=Path, help="a .svg or .png file to write")
    options = parser.parse_args()
    if options.picture.suffix not in (".svg", ".png"):
        parser.error(f"{options.picture} must end in .svg or .png")
    try:
        report = read_json(options.json)
        if report["format"].text() not in DRAWINGS:
            raise report["format"].error(f"should be {' or '.join(DRAWINGS)}")
        options.picture.write_bytes(render(report, options.picture.suffix[1:]))
    except (BadInput, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
