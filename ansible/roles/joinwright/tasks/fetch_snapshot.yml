---
# Lists each member's snapshots, and fetches the newest. A member that cannot be reached is left out.
- name: Save a new snapshot
  joinwright.kubeadm.agent:
    command: etcd snapshot
    program: "{{ joinwright_agent_file }}"
    sources: "{{ joinwright_agent_sources }}"
  ignore_unreachable: true
  when: joinwright_save_snapshot | bool

- name: List the snapshots
  joinwright.kubeadm.agent:
    command: etcd snapshot
    arguments: [--list]
    program: "{{ joinwright_agent_file }}"
    sources: "{{ joinwright_agent_sources }}"
  ignore_unreachable: true
  register: joinwright_listed

- name: Fetch the newest
  vars:
    joinwright_all_snapshots: >-
      {{ ansible_play_hosts | map('extract', hostvars, 'joinwright_listed') | selectattr('snapshots', 'defined')
         | map(attribute='snapshots') | flatten | sort(attribute='savedAt') }}
  block:
    - name: Require a snapshot
      ansible.builtin.assert:
        that: joinwright_all_snapshots | length > 0
        fail_msg: No member that can be reached has a snapshot. To save one, add `-e joinwright_save_snapshot=true`.
        quiet: true

    - name: Copy it to the controller, and verify it
      joinwright.kubeadm.fetch_snapshot:
        path: "{{ joinwright_all_snapshots[-1].path }}"
        folder: "{{ joinwright_snapshot_folder }}"
      when: joinwright_all_snapshots[-1].host == inventory_hostname
      register: joinwright_result
