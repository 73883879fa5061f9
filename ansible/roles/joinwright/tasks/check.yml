---
# Runs `joinwright-agent check` on each host. The checks start on all hosts before Ansible waits for any of them,
# because the hosts test the network between them. A host that has not joined yet answers those tests only while its
# own `check --wait` runs.
- name: Start the checks
  joinwright.kubeadm.agent:
    command: check
    arguments: >-
      {{ ['--wait=' ~ joinwright_check_wait]
         + (['--strict'] if joinwright_check_strict | bool else [])
         + (['--only=' ~ [joinwright_check_only] | flatten | join(',')] if joinwright_check_only else [])
         + (['--skip=' ~ [joinwright_check_skip] | flatten | join(',')] if joinwright_check_skip else []) }}
    bundle: "{{ joinwright_bundle }}"
    program: "{{ joinwright_agent_file }}"
    sources: "{{ joinwright_agent_sources }}"
    wait: false
  register: joinwright_started

- name: Show what the checks have found
  joinwright.kubeadm.agent:
    job: "{{ joinwright_started.job }}"
  register: joinwright_result
