"""The action that copies a snapshot of etcd to the controller. plugins/modules/fetch_snapshot.py documents its options.

Ansible's own `fetch` needs Python on the host, and with `become` it holds the whole file in memory.
"""

from __future__ import annotations

import hashlib
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail

from ..plugin_utils.shell_action import ShellAction

ARGUMENT_SPEC = {
    "path": {"type": "str", "required": True},
    "folder": {"type": "path", "required": True},
}
HASH_BYTES = 32
CHUNK_BYTES = 1 << 20


def _is_intact(snapshot: Path) -> bool:
    """Whether the file ends with the SHA-256 of the rest, as every snapshot does."""
    database_hash = hashlib.sha256()
    bytes_left = snapshot.stat().st_size - HASH_BYTES
    with snapshot.open("rb") as file:
        while bytes_left > 0 and (chunk := file.read(min(bytes_left, CHUNK_BYTES))):
            database_hash.update(chunk)
            bytes_left -= len(chunk)
        return file.read() == database_hash.digest()


class ActionModule(ShellAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(ARGUMENT_SPEC)
        folder = Path(options["folder"]).absolute()
        destination = folder / Path(options["path"]).name
        is_missing = not (destination.exists() and _is_intact(destination))
        if is_missing and not self._task.check_mode:
            if not folder.exists():
                folder.mkdir(mode=0o700, parents=True)
                # A snapshot holds every Secret, and the folder may be in a repository.
                (folder / ".gitignore").write_text("*\n")
            self._fetch(options["path"], destination)
        return {"changed": is_missing, "dest": str(destination)}

    def _fetch(self, path: str, destination: Path) -> None:
        """Copies the snapshot. It gets its name only once it is verified and on disk."""
        with tempfile.TemporaryDirectory(dir=destination.parent) as private_folder:
            download = Path(private_folder) / "snapshot"
            # Only root can read the original, and the connection may be another user's.
            host_folder = self._connection._shell.tmpdir or self._make_tmp_path()
            try:
                owner = f'"$(stat -c %u {shlex.quote(host_folder)})"'
                copy = f"{host_folder}/snapshot"
                self._run_script(f"install -m 600 -o {owner} {shlex.join([path, copy])}")
                self._connection.fetch_file(copy, str(download))
            finally:
                self._remove_tmp_path(host_folder)
            if not _is_intact(download):
                raise AnsibleActionFail(f"{path} does not match the hash at its end, so it is damaged")
            download.chmod(0o600)
            with download.open("rb") as file:
                os.fsync(file.fileno())
            download.replace(destination)
