//! The registry's rules, on rows in memory.

mod groups;
mod rules;
mod world;
