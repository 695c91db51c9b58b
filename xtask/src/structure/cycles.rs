//! Finds the groups of files that use each other's items, directly or through other files.
//!
//! A file depends on the file that defines each item that it imports or mentions. `mod` declarations,
//! re-exports and code that only tests compile make no dependency.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::modules::{Crate, Module};
use super::names::Mention;
use super::resolve::Resolver;

/// The items of one file that another uses.
struct Dependency {
    /// The line of the first use.
    line: usize,
    paths: Vec<String>,
}

/// A largest group of files in which each depends on all the others.
pub struct Cycle<'a> {
    /// For each file, the files of the group that it uses.
    files: BTreeMap<&'a Path, BTreeMap<&'a Path, Dependency>>,
}

impl Display for Cycle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an import cycle joins {} files:", self.files.len())?;
        for (user, dependencies) in &self.files {
            for (definer, Dependency { line, paths }) in dependencies {
                write!(f, "\n  {}:{line} -> {} ({})", user.display(), definer.display(), paths.join(", "))?;
            }
        }
        Ok(())
    }
}

pub fn find(package: &Crate) -> Vec<Cycle<'_>> {
    let mut graph = dependency_graph(package);
    let mut cycles = Vec::new();
    for group in tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1) {
        let mut files = BTreeMap::new();
        for &user in &group {
            let mut dependencies = BTreeMap::new();
            for &definer in &group {
                if let Some(edge) = graph.find_edge(user, definer) {
                    dependencies
                        .extend(graph.remove_edge(edge).map(|dependency| (graph[definer], dependency)));
                }
            }
            files.insert(graph[user], dependencies);
        }
        cycles.push(Cycle { files });
    }
    cycles
}

/// Builds the graph in which node `i` is the crate's file `i`.
fn dependency_graph(package: &Crate) -> DiGraph<&Path, Dependency> {
    let mut graph = DiGraph::new();
    for file in &package.files {
        graph.add_node(file.path.as_path());
    }
    let mut resolver = Resolver::new(package);
    for (id, module) in package.modules.iter().enumerate().filter(|(_, module)| !module.is_test_only) {
        for mention in used_paths(module) {
            for definer in resolver.defining_files(id, &mention.segments) {
                if definer != module.file {
                    add_dependency(&mut graph, NodeIndex::new(module.file), NodeIndex::new(definer), mention);
                }
            }
        }
    }
    graph
}

/// The paths that a module imports for its own use, and then those that its code mentions.
fn used_paths(module: &Module) -> impl Iterator<Item = &Mention> {
    let names = &module.names;
    let imported = names.imports.iter().filter(|import| !import.is_reexport).map(|import| &import.path);
    let is_variable = |path: &Mention| matches!(&path.segments[..], [name] if names.variables.contains(name));
    imported.chain(names.mentions.iter().filter(move |path| !is_variable(path)))
}

fn add_dependency(
    graph: &mut DiGraph<&Path, Dependency>,
    user: NodeIndex,
    definer: NodeIndex,
    mention: &Mention,
) {
    let edge = match graph.find_edge(user, definer) {
        Some(edge) => edge,
        None => graph.add_edge(user, definer, Dependency { line: mention.line, paths: Vec::new() }),
    };
    // After `use a::B`, a mention of `B` or `B::new` says nothing new.
    let paths = &mut graph[edge].paths;
    let path = mention.segments.join("::");
    let is_listed =
        |listed: &String| *listed == path || listed.rsplit("::").next() == Some(&mention.segments[0]);
    if !paths.iter().any(is_listed) {
        paths.push(path);
    }
}
