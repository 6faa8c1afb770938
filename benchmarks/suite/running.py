"""Runs one part, and makes a record of it however it ends."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from suite.parts import REPLAY, Part
from suite.reading import BadInput, Node

DESCRIBE_TIMEOUT_S = 60
BUILD_TIMEOUT_S = 300
_caught: list[int] = []


def stop_parts_on_signals() -> None:
    """The handler only takes note: raising while a part starts would leave that part running."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: _caught.append(caught))


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()


def _execute(command: list[str], environment: dict[str, str], limit_s: float) -> tuple[str, str]:
    """Gives the output, and what went wrong if anything did. No process outlives the call."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )
        status, deadline = None, time.monotonic() + limit_s
        try:
            while status is None and not _caught and (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(min(left, 0.1))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read()
    if _caught:
        print(output, end="", flush=True)
        sys.exit(128 + _caught[0])
    if status is None:
        return output, f"it did not end within {limit_s:.3g} s"
    if status < 0:
        return output, f"it died: {signal.strsignal(-status)}"
    return output, f"it exited with status {status}: {_last_line(output)}" if status else ""


class Runner:
    def __init__(self, build: Path, device: str | None) -> None:
        """With no `device`, it takes the one that `Device::best` gives. Raises `BadInput`."""
        self._build = build.resolve()
        self._environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        package = self._build / "python"
        self._module_path = [str(package), *sys.path]
        if package.is_dir():
            earlier = os.environ.get("PYTHONPATH")
            self._environment["PYTHONPATH"] = f"{package}:{earlier}" if earlier else str(package)
        if device:
            self._environment["MEMLANE_DEVICE"] = device
        self._machine = self._describe()
        self._host = self._describe("--device", "cpu")

    def _describe(self, *options: str) -> Any:
        program = self._build / REPLAY
        if not program.is_file():
            raise BadInput(f"{program} is missing: build it, or name its folder with --build")
        command = [str(program), "--describe", *options]
        output, problem = _execute(command, self._environment, DESCRIBE_TIMEOUT_S)
        if problem:
            raise BadInput(f"{program}: {problem}")
        return json.JSONDecoder().raw_decode(output, output.index("{"))[0]

    def _obstacle(self, part: Part) -> str:
        if part.only_on == "gpu" and self._machine["device"] == "cpu":
            return "it needs a GPU"
        if not part.is_script() and not (self._build / part.program).is_file():
            return f"{part.program} was not built"
        absent = [
            name for name in part.modules if not PathFinder.find_spec(name, self._module_path)
        ]
        return f"this Python lacks {', '.join(absent)}" if absent else ""

    @functools.cached_property
    def _plugin_option(self) -> list[str]:
        """Has the plug-in for PyTorch built, if there is a use for it and it can be."""
        if self._machine["device"] == "cpu":
            return []
        command = [sys.executable, "-m", "memlane", "build"]
        output, problem = _execute(command, self._environment, BUILD_TIMEOUT_S)
        # RMM's plug-in is printed too, if that is installed.
        paths = [line for line in output.splitlines() if line.endswith("/memlane_torch.so")]
        return ["--torch-plugin", paths[-1]] if paths and not problem else []

    def _measure(self, part: Part, limit_s: float) -> dict[str, Any]:
        output, data = "", None
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "figures.json")
            problem = ""
            try:
                command = part.command(self._build, file)
                if part.program == REPLAY:
                    command += self._plugin_option
                output, problem = _execute(command, self._environment, limit_s)
                # A part that failed may have left figures too.
                data = part.parse(output) if part.parse else json.loads(file.read_bytes())
            except (OSError, ValueError) as error:
                problem = problem or f"it gave no figures: {error}"
        if problem and isinstance(data, dict) and data.get("failures"):
            problem = "; ".join(data["failures"])
        status = "failed" if problem else "ok"
        return {"status": status, "reason": problem or None, "output": output, "data": data}

    def run(self, part: Part, limit_s: float) -> Node:
        """A part with no time left is skipped."""
        record = {
            "part": part.name,
            "machine": self._host if part.only_on == "cpu" else self._machine,
            "date": time.strftime("%Y-%m-%d", time.gmtime()),
        }
        start = time.monotonic()
        if obstacle := self._obstacle(part) or ("" if limit_s > 0 else "the budget was spent"):
            record |= {"status": "skipped", "reason": obstacle, "output": "", "data": None}
        else:
            record |= self._measure(part, limit_s)
        return Node(record | {"seconds": round(time.monotonic() - start, 1)})
