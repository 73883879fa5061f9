---
# Runs `joinwright-agent converge` on each host. It starts on all hosts before Ansible waits for any of them, because
# the nodes take turns by themselves, and wait for each other.
- name: Deliver the bundle and start to converge
  joinwright.kubeadm.agent:
    command: converge
    arguments: ["--timeout={{ joinwright_converge_timeout }}"]
    bundle: "{{ joinwright_bundle }}"
    program: "{{ joinwright_agent_file }}"
    sources: "{{ joinwright_agent_sources }}"
    wait: false
  register: joinwright_started

- name: Wait for the node to agree with its bundle
  joinwright.kubeadm.agent:
    job: "{{ joinwright_started.job }}"
  register: joinwright_result
