"""The action that runs joinwright-agent on a host. plugins/modules/agent.py documents its options.

A bundle is the archive of config files and keys that `joinwright render` made for one host.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.utils.display import Display

from ..plugin_utils.job import Job
from ..plugin_utils.outcome import to_task_result
from ..plugin_utils.program import choose_program
from ..plugin_utils.shell_action import ShellAction

COMMANDS = ["bootstrap", "check", "converge", "etcd restore", "etcd snapshot", "node remove", "reset"]

ARGUMENT_SPEC = {
    "command": {"type": "str", "choices": COMMANDS},
    "arguments": {"type": "list", "elements": "str", "default": []},
    "bundle": {"type": "path"},
    "snapshot": {"type": "path"},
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


class ActionModule(ShellAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        command_or_job = [["command", "job"]]
        _, options = self.validate_argument_spec(
            ARGUMENT_SPEC, required_one_of=command_or_job, mutually_exclusive=command_or_job
        )

        saves_snapshot = options["command"] == "etcd snapshot" and "--list" not in options["arguments"]
        if saves_snapshot and self._task.check_mode:
            return {"changed": True}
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
        snapshot = _controller_file(options["snapshot"], "Give the path of a snapshot of etcd.")
        job = Job(self._run_script)
        program = choose_program(self._run_script, program_file, options["sources"])

        subcommand = options["command"]
        command = [program.path if program.is_on_host else job.program_path]
        command += self._agent_arguments(subcommand, job.bundle_path if bundle else None)
        if snapshot:
            command.append(f"--restore={job.snapshot_path}" if subcommand == "bootstrap" else job.snapshot_path)
        command += options["arguments"]
        # Only a dry run prints a diff, so `--diff` needs one before the real run.
        dry_run_first = subcommand in ("bootstrap", "converge") and self._task.diff and not self._task.check_mode

        uploads: dict[str, str] = {}
        try:
            if not program.is_on_host:
                uploads[job.program_path] = self._upload(program.path, "agent")
            if bundle:
                uploads[job.bundle_path] = self._upload(bundle, "bundle")
            if snapshot:
                uploads[job.snapshot_path] = self._upload(snapshot, "snapshot")
            job.start(command, uploads, dry_run_first=dry_run_first)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return job

    def _agent_arguments(self, subcommand: str, bundle_path: str | None) -> list[str]:
        """Returns the subcommand, and the arguments that this action adds to those of the task."""
        arguments = [*subcommand.split(), "--output=json"]
        if subcommand in ("etcd restore", "node remove", "reset"):
            arguments.append("--yes")
        if subcommand not in ("check", "etcd snapshot") and self._task.check_mode:
            arguments.append("--dry-run")
        if bundle_path:
            arguments.append(f"--bundle={bundle_path}" if subcommand == "check" else bundle_path)
        return arguments

    def _upload(self, file: Path | str, name: str) -> str:
        """Copies a file into Ansible's temporary folder on the host, and returns its path there."""
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        path_on_host = f"{folder}/{name}"
        self._transfer_file(str(file), path_on_host)
        return path_on_host
