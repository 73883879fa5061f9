"""The base of the collection's actions. They run shell scripts on the host, which therefore needs no Python."""

from __future__ import annotations

import shlex

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase


class ShellAction(ActionBase):
    _supports_check_mode = True

    def _run_script(self, script: str) -> list[list[str]]:
        """Runs a shell script on the host. Returns the words of each output line that has the marker JOINWRIGHT."""
        result = self._low_level_execute_command(shlex.join(["/bin/sh", "-ec", script]))
        if result["rc"] != 0:
            output = f"{result['stdout']}{result['stderr']}".strip()
            raise AnsibleActionFail(output or f"a command exited with {result['rc']}")
        return [line.split()[1:] for line in result["stdout_lines"] if line.startswith("JOINWRIGHT ")]
