//! A collective as one rank sees it: which elements it sends to each rank, and which it receives from each.

use std::ops::Range;

use super::{Collective, Counts, Part};
use crate::Result;

/// A rank, and the elements that go to it or come from it.
#[derive(Clone)]
pub(super) struct Route {
    pub peer: usize,
    pub elements: Range<usize>,
}

impl Route {
    /// Its range in bytes, for elements of this size.
    pub fn bytes(&self, element_size: usize) -> Range<usize> {
        self.elements.start * element_size..self.elements.end * element_size
    }
}

/// What one rank sends of its input, and receives into its output. A reduction combines what it receives.
#[derive(Clone, Default)]
pub(super) struct Routes {
    pub sends: Vec<Route>,
    pub receives: Vec<Route>,
}

/// One rank's operands of a collective.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub rank: usize,
    /// The number of ranks.
    pub size: usize,
    /// The number of elements in the input.
    pub input: usize,
    /// The number of elements in the output.
    pub output: usize,
}

impl Routes {
    /// The routes of a collective, after checking that the operands fit it.
    pub fn new(collective: &Collective, operands: Operands) -> Result<Self> {
        let Operands { size, input, output, .. } = operands;
        let name = collective.name();
        if let Some(root) = collective.root() {
            enforce!(root < size, InvalidArgument, "the root {root} of {name} is not among {size} ranks");
        }
        enforce!(
            lengths_fit(collective, operands),
            InvalidArgument,
            "{name} over {size} ranks cannot turn {input} elements into {output}"
        );
        let routes = Self::unchecked(collective, operands);
        check_bounds(&routes.sends, name, size, input)?;
        check_bounds(&routes.receives, name, size, output)?;
        Ok(routes)
    }

    /// The routes of a collective whose lengths fit.
    fn unchecked(collective: &Collective, operands: Operands) -> Self {
        let Operands { rank, size, input, output } = operands;
        let is_root = collective.root() == Some(rank);
        let at_root = |routes: Vec<Route>| if is_root { routes } else { Vec::new() };
        let only = |peer: usize, len: usize| vec![Route { peer, elements: 0..len }];
        match collective {
            Collective::AllReduce(_) => Self { sends: same(size, 0..input), receives: same(size, 0..input) },
            &Collective::Reduce(_, root) => {
                Self { sends: only(root, input), receives: at_root(same(size, 0..input)) }
            }
            Collective::ReduceScatter(_) => {
                Self { sends: equal(size, output), receives: same(size, 0..output) }
            }
            Collective::AllGather(part) => Self {
                sends: same(size, part.clone().unwrap_or(0..input)),
                receives: equal(size, output / size),
            },
            &Collective::Broadcast(root) => {
                Self { sends: at_root(same(size, 0..output)), receives: only(root, output) }
            }
            &Collective::Gather(root) => {
                Self { sends: only(root, input), receives: at_root(equal(size, input)) }
            }
            &Collective::Scatter(root) => {
                Self { sends: at_root(equal(size, output)), receives: only(root, output) }
            }
            Collective::AllToAll(None) => {
                Self { sends: equal(size, input / size), receives: equal(size, input / size) }
            }
            Collective::AllToAll(Some(Counts { sent, received })) => {
                Self { sends: counted(sent), receives: counted(received) }
            }
            Collective::PointToPoint { sends, receives } => {
                Self { sends: named(sends), receives: named(receives) }
            }
            Collective::Barrier => Self::default(),
        }
    }
}

/// Whether a collective can turn an input of this length into an output of that length.
fn lengths_fit(collective: &Collective, operands: Operands) -> bool {
    let Operands { rank, size, input, output } = operands;
    let covers = |counts: &[usize], len: usize| {
        counts.len() == size && counts.iter().copied().fold(0, usize::saturating_add) == len
    };
    match collective {
        Collective::AllReduce(_) => input == output,
        &Collective::Reduce(_, root) | &Collective::Broadcast(root) => rank != root || input == output,
        Collective::ReduceScatter(_) => input == output * size,
        Collective::AllGather(part) => output == part.as_ref().map_or(input, Range::len).saturating_mul(size),
        &Collective::Gather(root) => rank != root || output == input * size,
        &Collective::Scatter(root) => rank != root || input == output * size,
        Collective::AllToAll(None) => input == output && input.is_multiple_of(size),
        Collective::AllToAll(Some(counts)) => covers(&counts.sent, input) && covers(&counts.received, output),
        Collective::PointToPoint { .. } | Collective::Barrier => true,
    }
}

/// Checks that every route names one of `size` ranks, and lies within `len` elements.
fn check_bounds(routes: &[Route], name: &str, size: usize, len: usize) -> Result<()> {
    for Route { peer, elements } in routes {
        enforce!(*peer < size, InvalidArgument, "{name} names rank {peer} of {size}");
        enforce!(
            elements.start <= elements.end && elements.end <= len,
            OutOfRange,
            "the part {elements:?} is outside {len} elements"
        );
    }
    Ok(())
}

/// The same elements for each of `size` ranks.
fn same(size: usize, elements: Range<usize>) -> Vec<Route> {
    (0..size).map(|peer| Route { peer, elements: elements.clone() }).collect()
}

/// Consecutive shares of `len` elements for each of `size` ranks.
fn equal(size: usize, len: usize) -> Vec<Route> {
    (0..size).map(|peer| Route { peer, elements: peer * len..(peer + 1) * len }).collect()
}

/// Consecutive shares with these lengths.
fn counted(counts: &[usize]) -> Vec<Route> {
    let mut routes = Vec::with_capacity(counts.len());
    let mut start = 0;
    for (peer, count) in counts.iter().enumerate() {
        routes.push(Route { peer, elements: start..start + count });
        start += count;
    }
    routes
}

/// The parts that the caller has named.
fn named(parts: &[Part]) -> Vec<Route> {
    parts.iter().cloned().map(|(peer, elements)| Route { peer, elements }).collect()
}
