---
# The host's own bundle, on the controller.
joinwright_bundle: "{{ inventory_dir }}/archives/{{ inventory_hostname }}.tar.gz"
# The agent's program on the controller. It wins over the sources, which the inventory takes from `agent.source`.
joinwright_agent_file: ""
joinwright_agent_sources: []

# The flags of `joinwright-agent bootstrap`.
joinwright_timeout: 20m
joinwright_repair: false
joinwright_found: false

# The flags of `joinwright-agent check`.
joinwright_check_wait: 10s
joinwright_check_strict: false
joinwright_check_only: []
joinwright_check_skip: []

# The node to take out, and the control planes from the first reachable of which that is done.
joinwright_remove: ""
joinwright_remove_from: "{{ groups['kube_control_plane'] | select('in', groups['joinwright']) | list }}"
joinwright_drain: true
joinwright_drain_timeout: 5m
