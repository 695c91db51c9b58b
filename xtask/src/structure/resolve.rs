//! Finds the file that defines what a path names, through imports, re-exports and globs.

use super::modules::{Crate, FileId, ModuleId, ROOT, Target};

pub struct Resolver<'a> {
    package: &'a Crate,
    /// The look-ups in progress. Imports can refer to each other, so a repeated look-up finds nothing.
    pending: Vec<Lookup<'a>>,
}

#[derive(PartialEq)]
struct Lookup<'a> {
    module: ModuleId,
    name: &'a str,
}

impl<'a> Resolver<'a> {
    pub fn new(package: &'a Crate) -> Self {
        Self { package, pending: Vec::new() }
    }

    /// The files that define the item that `path` names in `module`. A path to a module has none.
    pub fn defining_files(&mut self, module: ModuleId, path: &'a [String]) -> Vec<FileId> {
        let mut files = Vec::new();
        for target in self.resolve(module, path) {
            if let Target::Item(file) = target {
                files.push(file);
            }
        }
        files
    }

    fn resolve(&mut self, module: ModuleId, path: &'a [String]) -> Vec<Target> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let mut targets = self.look_up(module, first, module);
        for segment in rest {
            // What follows an item is a variant or an associated item, which counts as the item itself.
            let Some(outer) = first_module(&targets) else { break };
            targets = self.look_up(outer, segment, module);
            if targets.is_empty() {
                // The crate compiles, so one of the module's macros must define the name.
                targets.push(Target::Item(self.package.modules[outer].file));
            }
        }
        targets
    }

    /// What `name` stands for in `module`, among the names that the module `viewer` may see.
    fn look_up(&mut self, module: ModuleId, name: &'a str, viewer: ModuleId) -> Vec<Target> {
        match name {
            "crate" => return vec![Target::Module(ROOT)],
            "self" => return vec![Target::Module(module)],
            "super" => {
                return vec![self.package.modules[module].parent.map_or(Target::Foreign, Target::Module)];
            }
            _ => {}
        }
        let sees_private = self.is_within(viewer, module);
        let mut targets = Vec::new();
        for definition in self.package.modules[module].definitions.get(name).into_iter().flatten() {
            if sees_private || !definition.is_private {
                targets.push(definition.target);
            }
        }
        let lookup = Lookup { module, name };
        if self.pending.contains(&lookup) {
            return targets;
        }
        self.pending.push(lookup);
        targets.extend(self.imported_by_name(module, name, sees_private));
        if targets.is_empty() {
            targets = self.imported_by_glob(module, name, sees_private);
        }
        self.pending.pop();
        targets
    }

    fn imported_by_name(&mut self, module: ModuleId, name: &str, sees_private: bool) -> Vec<Target> {
        let mut targets = Vec::new();
        for import in &self.package.modules[module].names.imports {
            if import.name.as_deref() != Some(name) || !(sees_private || import.is_reexport) {
                continue;
            }
            let imported = self.resolve(module, &import.path.segments);
            if imported.is_empty() {
                targets.push(Target::Foreign);
            }
            targets.extend(imported);
        }
        targets
    }

    fn imported_by_glob(&mut self, module: ModuleId, name: &'a str, sees_private: bool) -> Vec<Target> {
        let mut targets = Vec::new();
        for import in &self.package.modules[module].names.imports {
            if import.name.is_some() || !(sees_private || import.is_reexport) {
                continue;
            }
            if let Some(source) = first_module(&self.resolve(module, &import.path.segments)) {
                targets.extend(self.look_up(source, name, module));
            }
        }
        targets
    }

    /// Whether `inner` is `outer` or one of its descendants.
    fn is_within(&self, inner: ModuleId, outer: ModuleId) -> bool {
        let mut ancestors = std::iter::successors(Some(inner), |&module| self.package.modules[module].parent);
        ancestors.any(|ancestor| ancestor == outer)
    }
}

fn first_module(targets: &[Target]) -> Option<ModuleId> {
    targets.iter().find_map(|target| match target {
        Target::Module(module) => Some(*module),
        _ => None,
    })
}
