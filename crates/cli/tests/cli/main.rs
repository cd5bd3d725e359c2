//! Tests of the `vinelog` binary and the client, against real servers on loopback and in network namespaces.

mod crashes;
mod example;
mod forging;
mod full_disk;
mod harness;
mod importing;
mod keys;
mod liar;
mod limits;
mod lying;
mod mail;
mod mail_programs;
mod network;
mod offline;
mod people;
mod reading;
mod retention;
mod rights;
mod services;
mod serving;
mod shares;
mod sharing;
mod sharing_a_home;
mod values;
mod wire;
