"""Runs the agent on a host in a transient systemd unit, so that it survives a broken connection.

The scripts below use three shell variables:
- `unit` is the unit's name.
- `job_dir` holds the bundle (the host's configs and keys) and the agent's output. It is under /run, and so in memory.
- `program_dir` holds an uploaded agent or snapshot. It is under /usr/local, because /run and /home may be mounted
  noexec, and a snapshot may not fit in memory.
"""

from __future__ import annotations

import base64
import secrets
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from ansible.errors import AnsibleActionFail

# Runs a shell script on the host as root. For each line of output that starts with JOINWRIGHT, it returns the words
# after that marker. The marker tells the script's output from whatever else a login prints.
ScriptRunner = Callable[[str], list[list[str]]]

# Copies the uploaded files into place and starts the unit. If that fails, it removes them again.
START_SCRIPT = """
umask 077
trap 'rm -rf "$job_dir" "$program_dir"' EXIT
# A reboot empties /run, but leaves the uploads of the job that it interrupted.
for old in /usr/local/.joinwright-ansible-*; do
  [ -d "/run/${{old#/usr/local/.}}" ] || rm -rf "$old"
done
mkdir "$job_dir"
{copy_commands}
printf %s {unit_script} >"$job_dir/run"
systemd-run --quiet --collect --unit "$unit" /bin/sh "$job_dir/run"
trap - EXIT
"""

# Runs inside the unit. It removes the bundle itself, because the controller may never come back for the result.
UNIT_SCRIPT = """
{agent_commands}
code=$?
rm -rf "$job_dir/bundle.tar.gz" "$program_dir"
echo $code >"$job_dir/code"
"""

# Prints the job's results once the unit has ended. After about 30 seconds it returns without output, so that no
# firewall drops the connection as idle. Each file is printed as one word: `=` and then its base64, so that an empty
# file gives a word too.
WAIT_SCRIPT = """
for _ in $(seq 150); do
  if ! systemctl --quiet is-active "$unit"; then
    trap 'rm -rf "$job_dir" "$program_dir"' EXIT
    if [ ! -s "$job_dir/code" ]; then
      echo "the agent was stopped, or the host has rebooted. Run this again" >&2
      exit 1
    fi
    touch "$job_dir/dry-run"
    tail -c 2000 "$job_dir/log" >"$job_dir/log-tail"
    for file in code output dry-run log-tail; do echo "JOINWRIGHT =$(base64 -w0 "$job_dir/$file")"; done
    exit
  fi
  sleep 0.2
done
"""


@dataclass
class JobOutput:
    """What a finished job has printed, and its exit code."""

    exit_code: int
    stdout: str
    # This is empty if there was no dry run before the real one.
    dry_run_stdout: str
    stderr_tail: str


class Job:
    """One run of the agent. With a `job_id`, it refers to a job that an earlier task has started."""

    def __init__(self, run_script: ScriptRunner, job_id: str | None = None) -> None:
        self.id = job_id or secrets.token_hex(8)
        # The id goes into shell scripts unquoted.
        if not self.id.isalnum():
            raise AnsibleActionFail("`job` is not a value that this action has returned")

        unit = f"joinwright-ansible-{self.id}"
        job_dir = f"/run/{unit}"
        program_dir = f"/usr/local/.{unit}"
        self.bundle_path = f"{job_dir}/bundle.tar.gz"
        self.program_path = f"{program_dir}/joinwright-agent"
        self.snapshot_path = f"{program_dir}/snapshot.db"
        self._variables = f"unit={unit} job_dir={job_dir} program_dir={program_dir}\n"
        self._run_script = run_script

    def start(self, command: list[str], uploads: dict[str, str], *, dry_run_first: bool) -> None:
        """Starts the command. `uploads` maps paths such as `bundle_path` to the uploaded files to copy there."""
        copy_commands = [
            shlex.join(["install", "-D", "-m", "700", uploaded_file, destination])
            for destination, uploaded_file in uploads.items()
        ]

        agent_commands = []
        if dry_run_first:
            agent_commands.append(f'{shlex.join(command)} --dry-run >"$job_dir/dry-run"')
        agent_commands.append(f'{shlex.join(command)} >"$job_dir/output" 2>"$job_dir/log"')

        unit_script = self._variables + UNIT_SCRIPT.format(agent_commands="\n".join(agent_commands))
        start_script = START_SCRIPT.format(copy_commands="\n".join(copy_commands), unit_script=shlex.quote(unit_script))
        self._run_script(self._variables + start_script)

    def wait(self) -> JobOutput:
        """Waits until the job has ended. It needs no timeout, because each of the agent's commands has its own."""
        lines: list[list[str]] = []
        while not lines:
            lines = self._run_script(self._variables + WAIT_SCRIPT)

        exit_code, stdout, dry_run_stdout, stderr_tail = (_decode_file(word) for [word] in lines)
        return JobOutput(int(exit_code), stdout, dry_run_stdout, stderr_tail.strip())


def _decode_file(word: str) -> str:
    """Returns the content of a file that `WAIT_SCRIPT` has printed."""
    return base64.b64decode(word.removeprefix("=")).decode(errors="replace")
