"""The repository's compose files as a project of their own, on the user's Docker engine."""

import json
import os
import re
import subprocess
import uuid

from tests.cluster import until
from tests.support import ROOT

_KILL_MAIN_PROCESS = "import psutil; psutil.Process(1).children()[0].kill()"


def run_docker(*arguments, check=True, **options):
    result = subprocess.run(["docker", *arguments], capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stderr
    return result.stdout


class ComposeProject:
    """Removes its containers, networks and volumes as the `with` block ends.

    Args:
        directory: Stands for the checkout. It gets the compose files, and holds `runs/`.
        override_files: Compose files to merge into docker-compose.yml.
        variables: For interpolation in those files.
    """

    def __init__(self, directory, *override_files, **variables):
        self.directory, files = directory, ["docker-compose.yml", *override_files]
        for name in files:
            (ROOT / name).copy_into(directory)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FEDLANTERN_")}
        self._environment = inherited | variables
        self._environment["COMPOSE_FILE"] = os.pathsep.join(files)
        self._environment["COMPOSE_PROJECT_NAME"] = f"fedlantern-test-{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        print(self.run_compose("logs", "--timestamps"))  # pytest shows it after a failure
        self.run_compose("down", "--volumes")

    def run_compose(self, *arguments, check=True):
        return run_docker(
            "compose", *arguments, check=check, cwd=self.directory, env=self._environment
        )

    def start_services(self):
        self.run_compose("up", "--detach", "--no-build")

    def inspect_service(self, service):
        container_id = self.run_compose("ps", "--all", "--quiet", service).strip()
        return json.loads(run_docker("inspect", container_id))[0]

    def get_exit_code(self, service):
        """None while it runs, or is about to be restarted."""
        state = self.inspect_service(service)["State"]
        return state["ExitCode"] if state["Status"] == "exited" else None

    def wait_for_exit(self, service):
        until(lambda: self.get_exit_code(service) is not None)
        return self.get_exit_code(service)

    def wait_for_log(self, service, pattern, count=1):
        """Return the matches of `pattern` in the service's log, once there are `count`."""

        def find_matches():
            has_exited = self.get_exit_code(service) is not None
            matches = re.findall(pattern, self.run_compose("logs", service))
            assert len(matches) >= count or not has_exited, f"{service} has exited"
            return len(matches) >= count and matches

        return until(find_matches)

    def crash_service(self, service):
        """SIGKILL its main process. The engine would not restart it after `docker kill`."""
        before = self.inspect_service(service)["RestartCount"]
        self.run_compose("exec", "-T", service, "python", "-c", _KILL_MAIN_PROCESS, check=False)
        until(lambda: self.inspect_service(service)["RestartCount"] > before)
