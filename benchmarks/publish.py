"""Makes the tables and plots of docs/performance.md from the JSON that run_all.py wrote.

Only the sections for which the file has figures, from the device that they name, are replaced.
"""

import argparse
from pathlib import Path

from suite.page import publish
from suite.parts import FOLDER
from suite.reading import BadInput
from suite.results import read_records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="written by run_all.py")
    parser.add_argument("--page", type=Path, default=FOLDER.parent / "docs/performance.md")
    options = parser.parse_args()
    try:
        print(*publish(read_records(options.json), options.page), sep="\n")
    except (BadInput, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
