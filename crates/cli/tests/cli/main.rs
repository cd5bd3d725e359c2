//! Tests of the `vinelog` binary and the client, against real servers on loopback.

mod crashes;
mod example;
mod full_disk;
mod harness;
mod importing;
mod keys;
mod liar;
mod limits;
mod lying;
mod offline;
mod reading;
mod retention;
mod serving;
mod sharing_a_home;
mod wire;
