"""A Python that sees some of the installed libraries, with what they need, and nothing else."""

import pickle
import subprocess
import sys
from importlib.metadata import distribution

from packaging.requirements import Requirement


def closure(requirements):
    found, waiting = {}, list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        installed = distribution(wanted.name)
        if (key := (installed.name, *sorted(wanted.extras))) not in found:
            found[key] = installed
            waiting += [
                each
                for each in map(Requirement, installed.requires or [])
                if not each.marker
                or any(each.marker.evaluate({"extra": extra}) for extra in ["", *wanted.extras])
            ]
    return found.values()


def run_with_only(requirements, folder, script, given):
    """The script's `result`, from its `given`."""
    (libraries := folder / "libraries").mkdir()
    for installed in closure(requirements):
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (libraries / top).exists():
                (libraries / top).symlink_to(installed.locate_file(top))
    (folder / "given").write_bytes(pickle.dumps(given))
    program = f"""
import importlib.util, pathlib, pickle, sys
sys.path.append({str(libraries)!r})
assert not any(map(importlib.util.find_spec, ["fedlantern", "common", "flwr", "sklearn"]))
given = pickle.loads(pathlib.Path("given").read_bytes())
{script}
pathlib.Path("result").write_bytes(pickle.dumps(result))
"""
    command = [sys.executable, "-I", "-S", "-c", program]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "result").read_bytes())
