"""Mutation tests: takes each guard out and expects its tests to pass before and fail after.

It works in build/mutation, on the CPU and the fake driver. Run it with .venv/bin/python.
"""

import argparse
import sys

from check import require_fresh_table
from model import ROOT, Guard, Test
from scratch import BuildError, Outcome, Scratch
from table import SCENARIOS


def require_passing(scratch: Scratch, tests: list[Test]) -> None:
    scratch.build_for(tests)
    for test in tests:
        outcome, output = scratch.run(test)
        if outcome is not Outcome.PASSED:
            sys.exit(f"{output}With every guard in place, {test.name} {outcome.value}.")


def is_proven(scratch: Scratch, guard: Guard, verbose: bool) -> bool:
    """Whether every test notices that the guard is gone."""
    print(f"  {guard.rule}", flush=True)
    with scratch.edited(guard.edits):
        try:
            scratch.build_for(guard.tests)
        except BuildError as error:
            print(f"{error}    UNPROVEN: the edit does not compile", flush=True)
            return False
        proven = True
        for test in guard.tests:
            outcome, output = scratch.run(test)
            noticed = outcome not in (Outcome.PASSED, Outcome.NOT_RUN)
            print(output if verbose else "", end="")
            print(f"    {'ok' if noticed else 'UNPROVEN'}: {test.name} {outcome.value}", flush=True)
            proven = proven and noticed
        return proven


def main() -> None:
    names = [scenario.name for scenario in SCENARIOS]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"scenarios: {', '.join(names)}")
    parser.add_argument("scenario", nargs="*", help="by default, all")
    parser.add_argument("-v", "--verbose", action="store_true", help="show how each test fails")
    options = parser.parse_args()
    if unknown := sorted(set(options.scenario) - set(names)):
        parser.error(f"no scenario is called {unknown[0]}; --help lists them")
    require_fresh_table()
    chosen = [each for each in SCENARIOS if each.name in (options.scenario or names)]
    guards = [guard for scenario in chosen for guard in scenario.guards]
    tests = list(dict.fromkeys(test for guard in guards for test in guard.tests))

    scratch = Scratch(ROOT / "build/mutation")
    scratch.copy_sources()
    try:
        scratch.configure(tests)
        require_passing(scratch, tests)
    except BuildError as error:
        sys.exit(f"{error}With every guard in place, the build fails.")
    proven = 0
    for scenario in chosen:
        print(f"{scenario.name}: {scenario.hazard}")
        proven += sum(is_proven(scratch, guard, options.verbose) for guard in scenario.guards)
    print(f"{proven} of {len(guards)} guards are proven")
    sys.exit(proven != len(guards))


if __name__ == "__main__":
    main()
