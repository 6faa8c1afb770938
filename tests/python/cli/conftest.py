import os
import subprocess
import sys
import textwrap

import pytest


class Shell:
    """Runs commands in a folder of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        path = [str(folder / "site"), *map(os.path.abspath, inherited)]
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
        self.environment.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def python(self, *arguments, stdin="", **environment):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.environment | environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=90,
            check=False,
        )

    def memlane(self, *arguments, **options):
        return self.python("-m", "memlane", *arguments, **options)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)
