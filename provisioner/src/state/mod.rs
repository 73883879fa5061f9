//! What is kept beside the cluster file between renders: the lock file and the secrets.

pub mod lock;
pub mod project;
pub mod secrets;
