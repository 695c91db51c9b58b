//! Making the committed models again.

use anyhow::Result;
use clap::Args;

use crate::shell::Run;
use crate::venv::{PADDLE_2, PADDLE_3};

/// Export tests/fixtures and tests/training again with Paddle 2.6.2 and 3.3.1
#[derive(Args)]
pub struct Fixtures {
    /// Also train and export examples/digits again
    #[arg(long)]
    digits: bool,
}

impl Fixtures {
    pub fn run(self) -> Result<()> {
        let (paddle2, paddle3) = (PADDLE_2.install()?, PADDLE_3.install()?);
        for (venv, folder) in
            [(&paddle2, "tests/fixtures/paddle2-legacy"), (&paddle3, "tests/fixtures/paddle3-pir")]
        {
            venv.python().env("GLOG_minloglevel", "2").args(["tests/export/fixtures.py", folder]).run()?;
        }
        paddle2
            .python()
            .env("GLOG_minloglevel", "2")
            .args(["tests/export/training.py", "tests/training"])
            .run()?;
        if self.digits {
            paddle3.python().args(["tests/export/digits.py", "examples/digits"]).run()?;
        }
        Ok(())
    }
}
