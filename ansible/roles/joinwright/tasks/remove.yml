---
# Removes a node from the cluster, and resets its host. The play's first host runs all tasks, and delegates them. So the
# result does not depend on --limit, and a removal that fails is never followed by the reset.
- name: Take the node out
  when: inventory_hostname == ansible_play_hosts_all[0]
  vars:
    joinwright_leaving: "{{ joinwright_remove | string | lower }}"
    # The other control planes on which the search below has found an API server's manifest.
    joinwright_survivors: >-
      {{ joinwright_probes.results | default([]) | selectattr('rc', 'defined') | selectattr('rc', 'eq', 0)
         | map(attribute='item') | list }}
  block:
    - name: Require the node's name
      ansible.builtin.assert:
        that: joinwright_leaving | length > 0
        fail_msg: Name the node with `-e joinwright_remove=NAME`.
        quiet: true

    # A control plane that was removed earlier may still be in the inventory, so look for its API server's manifest.
    - name: Look for another control plane
      ansible.builtin.raw: test -e /etc/kubernetes/manifests/kube-apiserver.yaml
      loop: "{{ [joinwright_remove_from] | flatten | reject('eq', joinwright_leaving) | list }}"
      delegate_to: "{{ item }}"
      ignore_unreachable: true
      check_mode: false
      changed_when: false
      failed_when: false
      register: joinwright_probes

    - name: Require a control plane that can be reached
      ansible.builtin.assert:
        that: joinwright_survivors | length > 0
        fail_msg: No other control plane that has joined can be reached.
        quiet: true

    - name: Drain the node, and remove its etcd member and its Node
      joinwright.kubeadm.agent:
        command: node remove
        arguments: >-
          {{ [joinwright_leaving, '--timeout=' ~ joinwright_drain_timeout]
             + ([] if joinwright_drain | bool else ['--no-drain']) }}
      delegate_to: "{{ joinwright_survivors | first | default(inventory_hostname) }}"
      register: joinwright_result

    - name: Reset the host, if it can be reached
      joinwright.kubeadm.agent:
        command: reset
        # The address may belong to another host by now. With --node, the agent refuses to reset any other node.
        arguments: ["--node={{ joinwright_leaving }}"]
      delegate_to: "{{ joinwright_leaving or inventory_hostname }}"
      ignore_unreachable: true
      when: joinwright_leaving in groups['joinwright']
      register: joinwright_reset

    - name: Say what is left to do
      ansible.builtin.debug:
        msg: >-
          {{ '' if joinwright_reset.changes is defined else 'If the host is alive, run `joinwright-agent reset` there.' }}
          Take {{ joinwright_leaving }} out of the cluster file, render, and run the bootstrap playbook.
