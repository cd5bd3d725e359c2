//! Several servers.

mod checker;
mod clock;
mod disk;
mod fleet;
mod growing;
mod jumps;
mod lan;
mod losing;
mod mail;
mod partitions;
mod registries;
mod repair;
mod routing;
mod values;

pub use fleet::Fleet;
pub use lan::Lan;
