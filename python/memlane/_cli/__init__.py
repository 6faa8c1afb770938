"""The `memlane` command, with one module for each of its commands.

A program under `memlane run` imports `summary` from here, so this file imports nothing.
"""


def main() -> None:
    from memlane._cli.app import run_app

    run_app()
