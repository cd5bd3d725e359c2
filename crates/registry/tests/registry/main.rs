//! The registry's rules, on rows in memory.

mod groups;
mod mail;
mod placing;
mod rules;
mod servers;
mod world;
