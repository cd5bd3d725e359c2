//! The header that is committed is the one that cbindgen makes.

#[test]
fn the_header_is_current() {
    let (folder, mut made) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut made);
    let path = folder.join("include/vinelog.h");
    if std::env::var_os("VINELOG_WRITE_HEADER").is_some() {
        std::fs::write(&path, &made).unwrap();
    }
    assert!(std::fs::read(&path).unwrap() == made, "run this test with VINELOG_WRITE_HEADER=1");
}
