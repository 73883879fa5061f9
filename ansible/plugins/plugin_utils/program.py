"""Chooses the joinwright-agent binary to run on a host, and downloads it to the controller if necessary."""

from __future__ import annotations

import fcntl
import hashlib
import shutil
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.module_utils.urls import open_url

from .job import ScriptRunner

# Prints the host's architecture, and then the SHA-256 and the path of each agent that is installed.
PROBE_SCRIPT = """
echo "JOINWRIGHT $(uname -m)"
for program in /usr/local/bin/joinwright-agent /usr/bin/joinwright-agent; do
  if [ -x "$program" ]; then echo "JOINWRIGHT $(sha256sum "$program")"; fi
done
"""


@dataclass
class Program:
    """The agent's binary. If it is not on the host, `path` is on the controller, and it must be uploaded."""

    path: str
    is_on_host: bool


def choose_program(run_script: ScriptRunner, file: Path | None, sources: list[dict[str, str]]) -> Program:
    """Chooses the first of these that is available:

    1. `file`, which is on the controller;
    2. the download in `sources` for the host's architecture;
    3. the agent that is installed on the host.

    If the host already has an identical binary, that one is used, which saves the upload.
    """
    [arch], *installed = run_script(PROBE_SCRIPT)

    if file:
        return _find_installed(installed, _sha256(file)) or Program(str(file), is_on_host=False)

    if sources:
        source = _source_for(arch, sources)
        if program := _find_installed(installed, source["sha256"]):
            return program
        return Program(str(_download(source["url"], source["sha256"])), is_on_host=False)

    if not installed:
        advice = "Set agent.source in the cluster file, or pass `-e joinwright_agent_file=PATH`."
        raise AnsibleActionFail(f"this host has no joinwright-agent. {advice}")
    _, path = installed[0]
    return Program(path, is_on_host=True)


def _source_for(arch: str, sources: list[dict[str, str]]) -> dict[str, str]:
    """Returns the first source for this architecture. A source without `arch` is for all of them."""
    for source in sources:
        if source.get("arch", arch) == arch:
            return source
    raise AnsibleActionFail(f"agent.source has no program for {arch}")


def _find_installed(installed: list[list[str]], wanted_sha256: str) -> Program | None:
    """Returns the installed agent with this checksum. Each item of `installed` is a SHA-256 and a path."""
    for sha256, path in installed:
        if sha256 == wanted_sha256:
            return Program(path, is_on_host=True)
    return None


def _download(url: str, sha256: str) -> Path:
    """Downloads a binary into the temporary folder that Ansible removes when it exits, and verifies it."""
    path = Path(constants.config.get_config_value("DEFAULT_LOCAL_TMP")) / f"joinwright-agent-{sha256}"
    # Errors leave out the query, because it may hold a signature.
    url_without_query = url.split("?")[0]

    # With the lock, the first of Ansible's forks downloads the file, and the others reuse it.
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists() and _sha256(path) == sha256:
            return path
        try:
            with open_url(url, timeout=60) as response, path.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise AnsibleActionFail(f"the controller cannot fetch {url_without_query}: {error}") from None
        if _sha256(path) != sha256:
            raise AnsibleActionFail(f"{url_without_query} does not have the SHA-256 {sha256}")
    return path


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
