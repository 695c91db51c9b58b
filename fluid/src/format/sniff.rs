//! Telling what a file is from its first bytes, so that the wrong file gets the right advice.

use phi::{Error, error};

/// Enough of a file to tell what it is.
pub(super) const HEAD: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Json,
    Protobuf,
    Weights,
    Empty,
    LfsPointer,
    WebPage,
    Archive,
    Pickle,
    Onnx,
    Unknown,
}

/// The text after a byte order mark.
pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

impl Content {
    pub fn of(head: &[u8]) -> Self {
        let text = without_bom(head).trim_ascii_start();
        // A ProgramDesc starts with a line feed and a length, which may be any character. Then comes the
        // index of its first block, whose key no text has.
        let is_protobuf = head.first() == Some(&0x0a) && head.iter().take(7).any(|&byte| byte == 0x08);
        match head {
            [] => Self::Empty,
            _ if is_protobuf => Self::Protobuf,
            _ if text.starts_with(b"{") => Self::Json,
            _ if text.starts_with(b"<") => Self::WebPage,
            _ if text.starts_with(b"version https://git-lfs") => Self::LfsPointer,
            [0, 0, 0, 0, ..] | [0] | [0, 0] | [0, 0, 0] => Self::Weights,
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Archive,
            _ if head.get(257..262) == Some(b"ustar") => Self::Archive,
            [0x80, 2..=5, ..] => Self::Pickle,
            [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..] => Self::Onnx,
            [0x0a, ..] if head.len() < 7 => Self::Protobuf,
            _ => Self::Unknown,
        }
    }

    /// The error for finding this where `expected` should be.
    pub fn instead_of(self, expected: &str) -> Error {
        let (found, advice) = match self {
            Self::Empty => return error!(InvalidArgument, "the file is empty, but should hold {expected}"),
            Self::Unknown => {
                return error!(InvalidArgument, "the file is not {expected} in any of Paddle's formats");
            }
            Self::Json | Self::Protobuf => ("a program", "are the two files swapped?"),
            Self::Weights => ("weights", "name the .json or .pdmodel file, or see if the two are swapped"),
            Self::LfsPointer => ("a Git LFS pointer", "run `git lfs pull`"),
            Self::WebPage => ("an HTML page", "download it again"),
            Self::Archive => ("an archive", "extract it first"),
            Self::Pickle => ("a pickled training checkpoint", "export the model with paddle.jit.save"),
            Self::Onnx => ("an ONNX model", "use the Paddle export instead"),
        };
        error!(InvalidArgument, "the file looks like {found}, not {expected}: {advice}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_length_that_spells_a_brace_is_not_json() {
        assert_eq!(Content::of(b"\n{\x08\x00\x10\xff\xff\xff"), Content::Protobuf);
        assert_eq!(Content::of(b"\n{\"base_code\":{}}"), Content::Json);
    }
}
