//! Files on a disk that loses power.

mod frames;
mod redo;
