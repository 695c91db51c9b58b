//! The example does what it says.

#[test]
fn it_reads_the_seven() {
    let mut example = std::process::Command::new(env!("CARGO_BIN_EXE_oarlock-example"));
    let printed = example.arg("../digits").output().unwrap().stdout;
    assert!(printed.starts_with(b"7, "), "{}", printed.escape_ascii());
}
