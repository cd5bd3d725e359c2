//! The Vinelog client for C. The comments on public items are those of the header, which cbindgen makes.

// This whole crate is a foreign boundary. What it needs of pointers is said once, at the top of the header.
#![allow(unsafe_code, clippy::missing_safety_doc, non_camel_case_types)]

mod boundary;
mod client;
mod log;
mod mail;
mod read;
mod values;
mod write;
