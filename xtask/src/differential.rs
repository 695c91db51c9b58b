//! `cargo xtask differential`: comparing drawn operators and networks with both Paddles.

use std::ffi::OsString;

use anyhow::Result;

use crate::build::with_cpu_wheel;
use crate::shell::{Run, target};
use crate::venv::{DEVELOPMENT, PADDLE_2, PADDLE_3};

/// Runs the comparison on new cases, passing `args` on to its script.
pub fn run(args: &[OsString]) -> Result<()> {
    let venv = with_cpu_wheel(&DEVELOPMENT)?;
    let cases = target().join("differential");
    if cases.exists() {
        std::fs::remove_dir_all(&cases)?;
    }
    let mut compare = venv.python();
    compare.env("PADDLE2_PYTHON", PADDLE_2.install()?.interpreter());
    compare.env("PADDLE3_PYTHON", PADDLE_3.install()?.interpreter());
    compare.arg("tests/differential/compare.py").arg(cases).args(args).run()
}
