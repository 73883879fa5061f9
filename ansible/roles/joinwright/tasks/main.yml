---
# Runs `joinwright-agent bootstrap` on each host. It starts on all hosts before Ansible waits for any of them, because
# the nodes wait for each other, and Ansible may have fewer forks than there are hosts.
# The bundle is the archive of config files and keys that `joinwright render` made for the host.
- name: Deliver the bundle and start the bootstrap
  joinwright.kubeadm.agent:
    command: bootstrap
    arguments: >-
      {{ ['--timeout=' ~ joinwright_timeout]
         + (['--repair'] if joinwright_repair | bool else [])
         + (['--found'] if joinwright_found | bool else []) }}
    bundle: "{{ joinwright_bundle }}"
    program: "{{ joinwright_agent_file }}"
    sources: "{{ joinwright_agent_sources }}"
    wait: false
  register: joinwright_started

- name: Wait for the node to join
  joinwright.kubeadm.agent:
    job: "{{ joinwright_started.job }}"
  register: joinwright_result
