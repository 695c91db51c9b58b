//! The backends that a build can hold.

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend {
    /// Its name on the command line.
    pub name: &'static str,
    /// The Cargo feature that adds it, unless every build has it.
    pub feature: Option<&'static str>,
    /// Whether building it needs a vendor's SDK.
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
        let is_named = |backend: &Self, name: &str| name == backend.name || name == "all";
        if let Some(name) =
            list.split(',').find(|name| !Self::ALL.iter().any(|backend| is_named(backend, name)))
        {
            let known: Vec<_> = Self::ALL.iter().map(|backend| backend.name).collect();
            return Err(format!("this version has no backend {name:?}; it has {}", known.join(", ")));
        }
        Ok(Self::ALL
            .iter()
            .copied()
            .filter(|backend| list.split(',').any(|name| is_named(backend, name)))
            .collect())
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
