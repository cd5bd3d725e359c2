//! Gives the shared library the name by which programs ask for it. Its number changes when old programs would break.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libvinelog.so.0");
}
