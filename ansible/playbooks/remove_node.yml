---
# Removes the node that `joinwright_remove` names from the cluster, and resets its host.
- name: Take a node out of the cluster
  hosts: joinwright
  gather_facts: false
  become: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: joinwright.kubeadm.joinwright
        tasks_from: remove
