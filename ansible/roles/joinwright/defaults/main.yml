---
# The role's variables, with their defaults.

# The path on the controller of the host's bundle: the archive that `joinwright render` made for it.
joinwright_bundle: "{{ inventory_dir }}/archives/{{ inventory_hostname }}.tar.gz"
# The path of the agent's binary on the controller. If it is set, joinwright_agent_sources is ignored.
joinwright_agent_file: ""
# Where the controller downloads the agent. The rendered inventory sets this from `agent.source` in the cluster file.
joinwright_agent_sources: []

# For `joinwright-agent bootstrap`: its flags --timeout, --repair and --found.
joinwright_timeout: 20m
# Whether to remove a reinstalled host's old etcd member.
joinwright_repair: false
# Whether to initialise a new cluster even if other nodes do not answer.
joinwright_found: false

# For `joinwright-agent converge`: its flag --timeout.
joinwright_converge_timeout: 1h

# For `joinwright-agent check`: its flags --wait, --strict, --only and --skip.
joinwright_check_wait: 10s
joinwright_check_strict: false
joinwright_check_only: []
joinwright_check_skip: []

# The name of the node to remove.
joinwright_remove: ""
# The control planes that may run `joinwright-agent node remove`. It runs on the first one that has joined and
# can be reached.
joinwright_remove_from: "{{ groups['kube_control_plane'] | select('in', groups['joinwright']) | list }}"
# Whether to evict the node's pods first, and how long that may take.
joinwright_drain: true
joinwright_drain_timeout: 5m

# The folder on the controller into which snapshots are fetched, and whether a new one is saved first.
joinwright_snapshot_folder: "{{ inventory_dir | dirname }}/snapshots"
joinwright_save_snapshot: false

# For a restore: the snapshot's path on the controller, and the name of the etcd member to restore it on.
joinwright_snapshot: ""
joinwright_restore_on: ""
