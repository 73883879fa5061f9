"""Documents the `fetch_snapshot` action for ansible-doc. The code is in plugins/action/fetch_snapshot.py."""

DOCUMENTATION = """
module: fetch_snapshot
short_description: Copy a snapshot of etcd to the controller
description:
  - Copies the snapshot unless the controller already has it, and verifies its hash. The host needs no Python.
author:
  - The joinwright authors
options:
  path:
    description: The snapshot's path on the host.
    type: str
    required: true
  folder:
    description: The folder on the controller. If it is missing, it is created with mode 0700, and git ignores it.
    type: path
    required: true
"""

EXAMPLES = """
- name: Fetch a snapshot
  joinwright.kubeadm.fetch_snapshot:
    path: /var/lib/joinwright/snapshots/etcd-cp1-20300102T030405.678Z.db
    folder: /srv/backups
"""

RETURN = """
dest:
  description: The snapshot's path on the controller.
  returned: always
  type: str
"""
