"""The action that runs joinwright-agent on a host. plugins/modules/agent.py documents its options.

A bundle is the archive of config files and keys that `joinwright render` made for one host.
"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..plugin_utils.job import Job
from ..plugin_utils.outcome import to_task_result
from ..plugin_utils.program import choose_program

ARGUMENT_SPEC = {
    "command": {"type": "str", "choices": ["bootstrap", "check", "converge", "node remove", "reset"]},
    "arguments": {"type": "list", "elements": "str", "default": []},
    "bundle": {"type": "path"},
    "program": {"type": "path"},
    "sources": {"type": "list", "elements": "dict", "default": []},
    "wait": {"type": "bool", "default": True},
    "job": {"type": "str"},
}


def _controller_file(path: str | None, advice: str) -> Path | None:
    """Returns an option's absolute path, or None if it is not set. Fails with `advice` if the file is missing."""
    if not path:
        return None
    file = Path(path).absolute()
    if not file.is_file():
        raise AnsibleActionFail(f"the controller has no file {file}. {advice}")
    return file


class ActionModule(ActionBase):
    _supports_check_mode = True

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        command_or_job = [["command", "job"]]
        _, options = self.validate_argument_spec(
            ARGUMENT_SPEC, required_one_of=command_or_job, mutually_exclusive=command_or_job
        )

        job = Job(self._run_script, options["job"]) if options["job"] else self._start_job(options)
        if not options["wait"]:
            return {"changed": False, "job": job.id}

        output = job.wait()
        host = self._task.delegate_to or (task_vars or {})["inventory_hostname"]
        result, warnings = to_task_result(output, host)
        if not self._task.no_log:
            for warning in warnings:
                Display().warning(warning, formatted=True)
        return result

    def _start_job(self, options: dict[str, Any]) -> Job:
        """Uploads the bundle, and the agent if the host lacks it, and starts the agent's command."""
        bundle = _controller_file(options["bundle"], "Run `joinwright render`, or set joinwright_bundle.")
        program_file = _controller_file(options["program"], "Give the path of the joinwright-agent binary.")
        job = Job(self._run_script)
        program = choose_program(self._run_script, program_file, options["sources"])

        subcommand = options["command"]
        command = [program.path if program.is_on_host else job.program_path]
        command += self._agent_arguments(subcommand, job.bundle_path if bundle else None)
        command += options["arguments"]
        # Only a dry run prints a diff, so `--diff` needs one before the real run.
        dry_run_first = subcommand in ("bootstrap", "converge") and self._task.diff and not self._task.check_mode

        uploads: dict[str, str] = {}
        try:
            if not program.is_on_host:
                uploads[job.program_path] = self._upload(program.path, "agent")
            if bundle:
                uploads[job.bundle_path] = self._upload(bundle, "bundle")
            job.start(command, uploads, dry_run_first=dry_run_first)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return job

    def _agent_arguments(self, subcommand: str, bundle_path: str | None) -> list[str]:
        """Returns the subcommand, and the arguments that this action adds to those of the task."""
        arguments = [*subcommand.split(), "--output=json"]
        if subcommand in ("node remove", "reset"):
            arguments.append("--yes")
        if subcommand != "check" and self._task.check_mode:
            arguments.append("--dry-run")
        if bundle_path:
            arguments.append(f"--bundle={bundle_path}" if subcommand == "check" else bundle_path)
        return arguments

    def _run_script(self, script: str) -> list[list[str]]:
        """Runs a shell script on the host. Returns the words of each output line that has the marker JOINWRIGHT."""
        result = self._low_level_execute_command(shlex.join(["/bin/sh", "-ec", script]))
        if result["rc"] != 0:
            output = f"{result['stdout']}{result['stderr']}".strip()
            raise AnsibleActionFail(output or f"a command exited with {result['rc']}")
        return [line.split()[1:] for line in result["stdout_lines"] if line.startswith("JOINWRIGHT ")]

    def _upload(self, file: Path | str, name: str) -> str:
        """Copies a file into Ansible's temporary folder on the host, and returns its path there."""
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        path_on_host = f"{folder}/{name}"
        self._transfer_file(str(file), path_on_host)
        return path_on_host
