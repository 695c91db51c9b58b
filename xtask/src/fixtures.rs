//! `cargo xtask fixtures`: exporting the committed models again.

use anyhow::Result;
use clap::Args;

use crate::shell::Run;
use crate::venv::{PADDLE_2, PADDLE_3, Venv};

/// Export tests/fixtures and tests/training again with Paddle 2.6.2 and 3.3.1
#[derive(Args)]
pub struct Fixtures {
    /// Also train and export examples/digits again
    #[arg(long)]
    digits: bool,
}

impl Fixtures {
    pub fn run(self) -> Result<()> {
        let paddle2 = PADDLE_2.install()?;
        let paddle3 = PADDLE_3.install()?;
        export(&paddle2, "tests/export/fixtures.py", "tests/fixtures/paddle2-legacy")?;
        export(&paddle3, "tests/export/fixtures.py", "tests/fixtures/paddle3-pir")?;
        export(&paddle2, "tests/export/training.py", "tests/training")?;
        if self.digits {
            export(&paddle3, "tests/export/digits.py", "examples/digits")?;
        }
        Ok(())
    }
}

/// Runs a script that writes to `folder`, with Paddle logging only errors.
fn export(paddle: &Venv, script: &str, folder: &str) -> Result<()> {
    paddle.python().env("GLOG_minloglevel", "2").args([script, folder]).run()
}
