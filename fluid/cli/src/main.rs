//! The `oarlock` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    oarlock::main(std::env::args_os()).into()
}
