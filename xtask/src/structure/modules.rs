//! Parses a crate into its tree of modules, by following `mod` declarations from its root file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use syn::{Expr, ExprLit, Ident, Item, ItemMod, Lit, Visibility};

use super::names::{Names, is_test_only};

/// An index into [`Crate::files`].
pub type FileId = usize;
/// An index into [`Crate::modules`].
pub type ModuleId = usize;

/// The module that `crate::` names.
pub const ROOT: ModuleId = 0;

pub struct SourceFile {
    /// The file's path from the checkout.
    pub path: PathBuf,
    pub syntax: syn::File,
}

/// What a name stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Module(ModuleId),
    /// An item that this file defines.
    Item(FileId),
    /// Something from another crate.
    Foreign,
}

/// A name that a module declares itself.
pub struct Definition {
    pub target: Target,
    pub is_private: bool,
}

pub struct Module {
    pub file: FileId,
    pub parent: Option<ModuleId>,
    pub is_test_only: bool,
    /// One name can have several definitions, such as a module and a function.
    pub definitions: HashMap<String, Vec<Definition>>,
    pub names: Names,
}

pub struct Crate {
    checkout: PathBuf,
    pub files: Vec<SourceFile>,
    pub modules: Vec<Module>,
}

impl Crate {
    pub fn load(checkout: &Path, root_file: &Path) -> Result<Self> {
        let mut package = Self { checkout: checkout.into(), files: Vec::new(), modules: Vec::new() };
        package.add_file(root_file, None, false)?;
        Ok(package)
    }

    /// Adds the module that is the file at `path`, and its inner modules.
    fn add_file(&mut self, path: &Path, parent: Option<ModuleId>, is_test_only: bool) -> Result<ModuleId> {
        let path = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        let text =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let syntax = syn::parse_file(&text)
            .map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.span().start().line))?;
        let items = syntax.items.clone();
        let file = self.files.len();
        let shown = path.strip_prefix(&self.checkout).unwrap_or(&path);
        self.files.push(SourceFile { path: shown.into(), syntax });

        let owns_folder = parent.is_none() || path.ends_with("mod.rs");
        let folder = if owns_folder { path.with_file_name("") } else { path.with_extension("") };
        self.add_module(file, parent, is_test_only, &items, &folder)
    }

    /// Adds a module that consists of `items`. The files of its inner modules are in `folder`.
    fn add_module(
        &mut self,
        file: FileId,
        parent: Option<ModuleId>,
        is_test_only: bool,
        items: &[Item],
        folder: &Path,
    ) -> Result<ModuleId> {
        let module = self.modules.len();
        let names = Names::collect(items);
        self.modules.push(Module { file, parent, is_test_only, definitions: HashMap::new(), names });
        for item in items {
            let here = Target::Item(file);
            match item {
                Item::Mod(item) => {
                    let inner = self.add_inner_module(module, item, folder)?;
                    self.define(module, &item.ident, &item.vis, Target::Module(inner));
                }
                Item::Const(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Enum(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Fn(item) => self.define(module, &item.sig.ident, &item.vis, here),
                Item::Static(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Struct(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Trait(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Type(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Union(item) => self.define(module, &item.ident, &item.vis, here),
                Item::Macro(item) => self.define_macro(module, item),
                _ => {}
            }
        }
        Ok(module)
    }

    fn add_inner_module(&mut self, parent: ModuleId, item: &ItemMod, folder: &Path) -> Result<ModuleId> {
        let file = self.modules[parent].file;
        let is_test_only = self.modules[parent].is_test_only || is_test_only(&item.attrs);
        let inner_folder = folder.join(item.ident.to_string());
        if let Some((_, items)) = &item.content {
            return self.add_module(file, Some(parent), is_test_only, items, &inner_folder);
        }
        let path = if let Some(relative) = path_attribute(item) {
            self.checkout.join(&self.files[file].path).with_file_name(relative)
        } else if inner_folder.with_extension("rs").exists() {
            inner_folder.with_extension("rs")
        } else {
            inner_folder.join("mod.rs")
        };
        self.add_file(&path, Some(parent), is_test_only)
    }

    fn define(&mut self, module: ModuleId, name: &Ident, visibility: &Visibility, target: Target) {
        let definition = Definition { target, is_private: matches!(visibility, Visibility::Inherited) };
        self.modules[module].definitions.entry(name.to_string()).or_default().push(definition);
    }

    /// Defines a `macro_rules!` macro. An exported one belongs to the crate's root, wherever it is written.
    fn define_macro(&mut self, module: ModuleId, item: &syn::ItemMacro) {
        let Some(name) = &item.ident else { return };
        let is_exported = item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export"));
        let owner = if is_exported { ROOT } else { module };
        self.define(owner, name, &Visibility::Inherited, Target::Item(self.modules[module].file));
    }
}

/// The value of a module's `#[path = "…"]`.
fn path_attribute(item: &ItemMod) -> Option<String> {
    let attribute = item.attrs.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}
