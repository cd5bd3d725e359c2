//! Reads tables into timed JSON rows.
