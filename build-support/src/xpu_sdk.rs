//! Finding Kunlun's SDK.

use std::path::PathBuf;

/// The folders of headers in an SDK.
#[derive(Clone, Debug)]
pub struct XpuSdk {
    pub(crate) includes: Vec<PathBuf>,
}

impl XpuSdk {
    /// The environment variable that names the SDK's folder.
    pub const VARIABLE: &str = "XPU_SDK_ROOT";

    /// The SDK that its variable names.
    pub fn find() -> Result<Self, String> {
        let Some(root) = std::env::var_os(Self::VARIABLE).filter(|root| !root.is_empty()) else {
            return Err(format!(
                "the xpu backend needs Kunlun's SDK: set {} to the folder that has include/xpu/runtime.h, \
                 or build against a stand-in after `eval \"$(cargo xtask stand-ins)\"`",
                Self::VARIABLE
            ));
        };
        Self::at(root.into())
    }

    /// The SDK in a folder, where XRE and XCCL are either merged, as Paddle packs them, or side by side.
    pub fn at(root: PathBuf) -> Result<Self, String> {
        let folders =
            ["include", "include/xre", "xre/include", "xccl/include"].map(|folder| root.join(folder));
        let sdk = Self { includes: folders.into_iter().filter(|folder| folder.is_dir()).collect() };
        let lacks =
            |header| format!("{} is {}, which has no include/{header}", Self::VARIABLE, root.display());
        if sdk.header("xpu/runtime.h").is_none() {
            return Err(lacks("xpu/runtime.h"));
        }
        if sdk.header("xpu/bkcl.h").is_none() && sdk.header("bkcl.h").is_none() {
            return Err(lacks("bkcl.h"));
        }
        Ok(sdk)
    }

    /// The path of the header that `#include <name>` would find.
    pub(crate) fn header(&self, name: &str) -> Option<PathBuf> {
        self.includes.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_without_the_sdk_is_named() {
        let why = XpuSdk::at(env!("CARGO_MANIFEST_DIR").into()).unwrap_err();
        assert!(
            why.starts_with("XPU_SDK_ROOT is ") && why.ends_with("has no include/xpu/runtime.h"),
            "{why}"
        );
    }
}
