"""Documents the `agent` action for ansible-doc. The code is in plugins/action/agent.py."""

DOCUMENTATION = """
module: agent
short_description: Run joinwright-agent on a host
description:
  - Runs the agent in a transient systemd unit, which survives a broken connection. The host needs no Python.
  - In check mode, a command that would change the host runs with C(--dry-run).
author:
  - The joinwright authors
options:
  command:
    description: The agent's subcommand to run.
    type: str
    choices: [bootstrap, check, converge, etcd restore, etcd snapshot, node remove, reset]
  arguments:
    description: More arguments for the subcommand.
    type: list
    elements: str
    default: []
  bundle:
    description:
      - The path on the controller of this host's C(.tar.gz) bundle, for C(bootstrap), C(check) and C(converge).
    type: path
  snapshot:
    description: The path on the controller of a snapshot to restore, with C(etcd restore) or C(bootstrap).
    type: path
  program:
    description:
      - The path on the controller of the agent's binary. It takes precedence over O(sources).
      - If neither is set, the agent that is installed on the host is run.
    type: path
  sources:
    description: Where the controller downloads the binary. Each entry has C(url), C(sha256) and optionally C(arch).
    type: list
    elements: dict
    default: []
  wait:
    description: If false, the task only starts the command, and returns RV(job).
    type: bool
    default: true
  job:
    description: The RV(job) of an earlier task. Set it instead of O(command) to wait for that task's result.
    type: str
"""

EXAMPLES = """
- name: Check the kernel's settings
  joinwright.kubeadm.agent:
    command: check
    arguments: [--only=kernel]
"""

RETURN = """
job:
  description: The id of the running command, to pass to O(job) in a later task.
  returned: if O(wait) is false
  type: str
exit_code:
  description: The agent's exit code.
  returned: when the command has ended
  type: int
changes:
  description: What the command has changed, or in check mode would change.
  returned: when the command has ended
  type: list
  elements: str
snapshots:
  description: The host's snapshots, each with C(host), C(path), C(bytes) and C(savedAt).
  returned: for C(etcd snapshot) with C(--list)
  type: list
  elements: dict
findings:
  description: The checks that fail, warn or are unknown, as in the agent's report.
  returned: when the command has ended
  type: list
  elements: dict
"""
