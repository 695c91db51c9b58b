//! The source text of a kernel.

use std::fmt::Display;

/// What every kernel's source starts with.
const COMMON: &str = include_str!("../kernels/common.cuh");

/// A kernel, with the macro definitions that specialise it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelSource {
    name: &'static str,
    /// The contents of the files that define it.
    files: &'static [&'static str],
    definitions: String,
}

impl KernelSource {
    pub(in crate::cuda) fn new(name: &'static str, files: &'static [&'static str]) -> Self {
        Self { name, files, definitions: String::new() }
    }

    /// Adds a `#define` ahead of the files.
    pub(in crate::cuda) fn define(mut self, name: &str, value: impl Display) -> Self {
        self.definitions += &format!("#define {name} {value}\n");
        self
    }

    /// The kernel's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The whole text that the compiler gets.
    pub fn text(&self) -> String {
        let mut parts = vec![self.definitions.as_str(), COMMON];
        parts.extend(self.files);
        parts.join("\n")
    }
}
