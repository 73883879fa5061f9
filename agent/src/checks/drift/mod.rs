//! Checks that the host's files and the cluster's settings still match the bundle.

pub mod advice;
mod files;
mod settings;

pub const CHECKS: &[super::Check] = &[files::CHECK, settings::CHECK];
