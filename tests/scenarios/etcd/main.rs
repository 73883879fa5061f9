//! Tests etcd under systemd, on hosts of its own and without Kubernetes.

mod backup;
mod chaos;
mod cluster_file_edits;
mod first_start;
mod health;
mod joining;
mod repair;
mod restore;
mod service;
mod settings;
mod setup;
