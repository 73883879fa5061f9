---
# Copies each host's bundle (the files that `joinwright render` made for it) to the host, and runs
# `joinwright-agent converge` there.
- name: Bring the bundles into effect
  hosts: joinwright
  gather_facts: false
  become: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: joinwright.kubeadm.joinwright
        tasks_from: converge
