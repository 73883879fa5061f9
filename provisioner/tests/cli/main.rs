//! The provisioner, through its command line.

mod changes;
mod defaults;
mod delivery;
mod import;
mod interrupted;
mod lock;
mod project;
mod render;
mod secrets;
mod stored;
mod typed;
mod validate;
