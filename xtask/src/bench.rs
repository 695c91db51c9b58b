//! Benchmarks.

use std::ffi::OsString;

use anyhow::Result;
use clap::Subcommand;

use crate::build::wheel;
use crate::shell::{Run, cargo, target};
use crate::venv::{PADDLE_2, PEERS};

/// Measure speed
#[derive(Subcommand)]
pub enum Bench {
    /// Time each kernel on each instruction set, with criterion
    Kernels {
        /// For criterion, such as a pattern of names
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Time whole models beside Paddle Inference, ONNX Runtime and OpenVINO
    #[command(disable_help_flag = true)]
    Peers {
        /// For bench/compare.py
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

impl Bench {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Kernels { args } => cargo()
                .args(["bench", "--package", "oarlock-phi", "--bench", "kernels", "--"])
                .args(args)
                .run(),
            Self::Peers { args } => {
                let (models, peers) = (target().join("bench-models"), PEERS.install()?);
                PADDLE_2.install()?.python().arg("bench/prepare.py").arg(&models).run()?;
                peers.install_wheel(&wheel("all", true, &target().join("wheels"))?)?;
                peers.python().arg("bench/compare.py").arg(&models).args(args).run()
            }
        }
    }
}
