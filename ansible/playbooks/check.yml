---
# Runs `joinwright-agent check` on each host, and changes nothing.
- name: Check the hosts
  hosts: joinwright
  gather_facts: false
  become: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: joinwright.kubeadm.joinwright
        tasks_from: check
