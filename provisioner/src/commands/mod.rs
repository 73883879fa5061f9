//! One module for each command.

pub mod import;
pub mod init;
pub mod kubeconfig;
pub mod nodes;
pub mod render;
pub mod secrets;
pub mod status;
pub mod validate;
