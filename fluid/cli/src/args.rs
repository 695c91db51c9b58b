//! The arguments that several subcommands share.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use fluid::{Model, Options, Place, Result, Tensor};

use crate::npz;

#[derive(Args)]
pub(crate) struct ModelArgs {
    /// A program file (.json or .pdmodel), its folder, or the prefix given at export
    #[arg(value_parser = path())]
    pub model: PathBuf,
    /// The weights, if they are not beside the program
    #[arg(long, value_name = "FILE", value_parser = path())]
    params: Option<PathBuf>,
    /// Where to run; `oarlock devices` lists the choices
    #[arg(long, default_value = "cpu")]
    place: Place,
    /// Run the program as it is written, on slow reference kernels
    #[arg(long)]
    no_optimize: bool,
    /// Fail if an operator has no kernel on the accelerator, instead of running it on the CPU
    #[arg(long)]
    no_fallback: bool,
    /// Let a GPU trade precision for speed in float32 products
    #[arg(long)]
    tf32: bool,
    /// Fail instead of using more than this many MiB for tensors
    #[arg(long, value_name = "MIB")]
    memory_limit: Option<usize>,
}

impl ModelArgs {
    pub fn options(&self) -> Options {
        let options = Options::new()
            .place(self.place.clone())
            .optimize(!self.no_optimize)
            .fallback(!self.no_fallback)
            .tf32(self.tf32);
        let options = self
            .memory_limit
            .iter()
            .map(|mib| mib.saturating_mul(1 << 20))
            .fold(options, Options::memory_limit);
        self.params.iter().fold(options, Options::params)
    }
}

#[derive(Args)]
pub(crate) struct CallArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// Inputs by name, as numpy.savez writes them
    #[arg(long, value_name = "FILE.npz", value_parser = path())]
    inputs: Option<PathBuf>,
    /// One input, as numpy.save writes it; may be repeated, and overrides --inputs
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = OsStringValueParser::new().try_map(named_path))]
    input: Vec<(String, PathBuf)>,
    /// The most threads to use [default: the cores available]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

pub(crate) type Inputs = Vec<(String, Tensor)>;

impl CallArgs {
    pub fn load(&self) -> Result<(Model, Inputs)> {
        let options = self.threads.iter().fold(self.model.options(), |options, n| options.threads(n.get()));
        let model = Model::load(&self.model.model, &options)?;
        let wanted = |name: &str| model.inputs().iter().find(|spec| spec.name == name).map(|spec| spec.dtype);
        let mut inputs = self.inputs.as_ref().map_or(Ok(Vec::new()), |path| npz::read(path, wanted))?;
        inputs.retain(|(name, _)| self.input.iter().all(|(own, _)| own != name));
        for (name, path) in &self.input {
            inputs.push((name.clone(), npz::read_one(path, wanted(name))?));
        }
        Ok((model, inputs))
    }
}

pub(crate) fn borrowed(inputs: &Inputs) -> Vec<(&str, &Tensor)> {
    inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}

fn named_path(argument: OsString) -> Result<(String, PathBuf), &'static str> {
    let bytes = argument.as_encoded_bytes();
    let equals =
        bytes.iter().position(|&byte| byte == b'=').ok_or("write the input's name, `=`, and its file")?;
    let name = str::from_utf8(&bytes[..equals]).map_err(|_| "the name is not UTF-8")?;
    // SAFETY: the bytes are an `OsStr`'s, cut right after an ASCII character.
    let path = unsafe { OsStr::from_encoded_bytes_unchecked(&bytes[equals + 1..]) };
    Ok((name.to_owned(), for_this_rank(path)))
}

/// Parses a path in which `{rank}` stands for this process's rank, if it is one.
pub(crate) fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(|path| for_this_rank(&path))
}

fn for_this_rank(path: &OsStr) -> PathBuf {
    match (fluid::distributed::launched_rank(), path.to_str()) {
        (Some(rank), Some(text)) => text.replace("{rank}", &rank.to_string()).into(),
        _ => path.into(),
    }
}
