//! The backends that a build can hold.

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend {
    /// The backend's name on the command line.
    pub name: &'static str,
    /// The Cargo feature that adds the backend, unless every build has it.
    pub feature: Option<&'static str>,
    /// Whether building the backend needs a vendor's SDK.
    pub needs_sdk: bool,
}

impl Backend {
    /// Every backend.
    pub const ALL: &[Self] = &[
        Self { name: "cpu", feature: None, needs_sdk: false },
        Self { name: "cuda", feature: Some("cuda"), needs_sdk: false },
        Self { name: "xpu", feature: Some("xpu"), needs_sdk: true },
        Self { name: "custom", feature: Some("custom"), needs_sdk: false },
    ];

    /// The backends in a list separated by commas, where `all` stands for every one.
    pub fn select(list: &str) -> Result<Vec<Self>, String> {
        let names: Vec<_> = list.split(',').collect();
        let known: Vec<_> = Self::ALL.iter().map(|backend| backend.name).collect();
        for name in &names {
            if *name != "all" && !known.contains(name) {
                return Err(format!("this version has no backend {name:?}; it has {}", known.join(", ")));
            }
        }
        let is_selected = |backend: &Self| names.contains(&"all") || names.contains(&backend.name);
        Ok(Self::ALL.iter().copied().filter(is_selected).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_selects_each_backend_once() {
        assert_eq!(Backend::select("cpu,all").unwrap(), Backend::ALL);
        assert!(Backend::select("cpu,tpu").unwrap_err().contains("\"tpu\""));
    }
}
