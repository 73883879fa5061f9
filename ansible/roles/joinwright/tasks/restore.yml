---
# Restores etcd on one member. No other host is contacted, since the others may be gone.
- name: Require the snapshot and the member
  ansible.builtin.assert:
    that:
      - joinwright_snapshot | length > 0
      - joinwright_restore_on in groups['etcd'] and joinwright_restore_on in ansible_play_hosts_all
    fail_msg: >-
      Name the snapshot with `-e joinwright_snapshot=FILE`, and an etcd member that is within any --limit with
      `-e joinwright_restore_on=NAME`.
    quiet: true

- name: Restore on that member
  when: inventory_hostname == joinwright_restore_on
  block:
    # `bootstrap` keeps bootstrap.json for as long as it has not finished.
    - name: Find out whether the host has joined
      ansible.builtin.raw: >-
        test ! -e /var/lib/joinwright/bootstrap.json -a
        -e {{ '/etc/kubernetes/kubelet.conf' if 'k8s_cluster' in group_names else '/etc/etcd/etcd.conf' }}
      check_mode: false
      changed_when: false
      failed_when: false
      register: joinwright_has_joined

    - name: Restore the snapshot
      joinwright.kubeadm.agent:
        command: "{{ 'etcd restore' if joinwright_has_joined.rc == 0 else 'bootstrap' }}"
        arguments: ["--timeout={{ joinwright_timeout }}"]
        snapshot: "{{ joinwright_snapshot }}"
        bundle: "{{ omit if joinwright_has_joined.rc == 0 else joinwright_bundle }}"
        program: "{{ joinwright_agent_file }}"
        sources: "{{ joinwright_agent_sources }}"
      register: joinwright_result
