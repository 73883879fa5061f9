---
# Restores etcd from the snapshot `joinwright_snapshot` on the member `joinwright_restore_on`, and has all other hosts
# join it.
- name: Restore etcd
  hosts: joinwright
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: joinwright.kubeadm.joinwright
        tasks_from: restore

- name: Bring the hosts into the restored cluster
  hosts: joinwright
  gather_facts: false
  become: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: joinwright.kubeadm.joinwright
        tasks_from: main
      vars:
        joinwright_repair: true
      when: not ansible_check_mode
