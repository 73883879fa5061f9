//! etcd on hosts of its own, with no Kubernetes.

mod backup;
mod chaos;
mod edits;
mod founding;
mod health;
mod joining;
mod repair;
mod rig;
mod service;
mod settings;
