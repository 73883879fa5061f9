---
# Copies the newest snapshot of etcd that any member has to the controller.
- name: Fetch a snapshot of etcd
  hosts: joinwright:&etcd
  gather_facts: false
  become: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: joinwright.kubeadm.joinwright
        tasks_from: fetch_snapshot
