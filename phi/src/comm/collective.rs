//! What a collective does with one flat input and one flat output on each rank.

use std::ops::Range;

use crate::Result;

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
    Product,
    /// Integers round towards zero.
    Average,
}

/// A rank, and the elements that go to it or come from it.
pub type Part = (usize, Range<usize>);

/// Ranks are the group's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Collective {
    AllReduce(ReduceOp),
    /// Only the root's output is written.
    Reduce(ReduceOp, usize),
    ReduceScatter(ReduceOp),
    /// Of a part of each input, or of the whole.
    AllGather(Option<Range<usize>>),
    Broadcast(usize),
    Gather(usize),
    Scatter(usize),
    /// The elements to and from each rank; equal parts if absent.
    AllToAll(Option<[Vec<usize>; 2]>),
    /// Only the ranks that are named take part.
    PointToPoint {
        sends: Vec<Part>,
        receives: Vec<Part>,
    },
    Barrier,
}

impl Collective {
    /// The name in errors and listings.
    pub fn name(&self) -> &'static str {
        NAMES[self.code()]
    }

    pub(super) fn code(&self) -> usize {
        match self {
            Self::AllReduce(_) => 0,
            Self::Reduce(..) => 1,
            Self::ReduceScatter(_) => 2,
            Self::AllGather(_) => 3,
            Self::Broadcast(_) => 4,
            Self::Gather(_) => 5,
            Self::Scatter(_) => 6,
            Self::AllToAll(_) => 7,
            Self::PointToPoint { .. } => 8,
            Self::Barrier => 9,
        }
    }

    /// How it combines elements, if it does.
    pub fn reduction(&self) -> Option<ReduceOp> {
        if let Self::AllReduce(op) | Self::Reduce(op, _) | Self::ReduceScatter(op) = *self {
            Some(op)
        } else {
            None
        }
    }

    /// The rank that it centres on, if one.
    pub fn root(&self) -> Option<usize> {
        match *self {
            Self::Reduce(_, root) | Self::Broadcast(root) | Self::Gather(root) | Self::Scatter(root) => {
                Some(root)
            }
            _ => None,
        }
    }

    /// What one rank sends of its input, and receives into its output, after checking their lengths. A
    /// reduction combines what it receives.
    pub fn routes(&self, rank: usize, size: usize, [input, output]: [usize; 2]) -> Result<[Vec<Part>; 2]> {
        let name = self.name();
        if let Some(root) = self.root() {
            enforce!(root < size, InvalidArgument, "the root {root} of {name} is not among {size} ranks");
        }
        let is_root = self.root() == Some(rank);
        let everyone = |range: Range<usize>| (0..size).map(|peer| (peer, range.clone())).collect::<Vec<_>>();
        let parts =
            |len: usize| (0..size).map(|peer| (peer, peer * len..(peer + 1) * len)).collect::<Vec<_>>();
        let only = |holds: bool, parts: Vec<Part>| if holds { parts } else { Vec::new() };
        let (fits, routes) = match self {
            Self::AllReduce(_) => (input == output, [everyone(0..input), everyone(0..input)]),
            &Self::Reduce(_, root) => {
                (!is_root || input == output, [vec![(root, 0..input)], only(is_root, everyone(0..input))])
            }
            Self::ReduceScatter(_) => (input == output * size, [parts(output), everyone(0..output)]),
            Self::AllGather(part) => {
                let part = part.clone().unwrap_or(0..input);
                (output == part.len().saturating_mul(size), [everyone(part), parts(output / size)])
            }
            &Self::Broadcast(root) => {
                (!is_root || input == output, [only(is_root, everyone(0..output)), vec![(root, 0..output)]])
            }
            &Self::Gather(root) => {
                (!is_root || output == input * size, [vec![(root, 0..input)], only(is_root, parts(input))])
            }
            &Self::Scatter(root) => {
                (!is_root || input == output * size, [only(is_root, parts(output)), vec![(root, 0..output)]])
            }
            Self::AllToAll(None) => {
                (input == output && input.is_multiple_of(size), [parts(input / size), parts(input / size)])
            }
            Self::AllToAll(Some(lengths)) => {
                let routes = lengths.each_ref().map(|lengths| {
                    let ranges = lengths.iter().scan(0_usize, |end, &len| {
                        Some(std::mem::replace(end, end.saturating_add(len))..*end)
                    });
                    ranges.enumerate().collect::<Vec<_>>()
                });
                let covers = |parts: &[Part], len| parts.len() == size && parts[size - 1].1.end == len;
                (covers(&routes[0], input) && covers(&routes[1], output), routes)
            }
            Self::PointToPoint { sends, receives } => (true, [sends.clone(), receives.clone()]),
            Self::Barrier => (true, [Vec::new(), Vec::new()]),
        };
        enforce!(
            fits,
            InvalidArgument,
            "{name} over {size} ranks cannot turn {input} elements into {output}"
        );
        for (parts, len) in routes.iter().zip([input, output]) {
            for (peer, range) in parts {
                enforce!(*peer < size, InvalidArgument, "{name} names rank {peer} of {size}");
                enforce!(
                    range.start <= range.end && range.end <= len,
                    OutOfRange,
                    "the part {range:?} is outside {len} elements"
                );
            }
        }
        Ok(routes)
    }
}

pub(super) const NAMES: [&str; 10] = [
    "all_reduce",
    "reduce",
    "reduce_scatter",
    "all_gather",
    "broadcast",
    "gather",
    "scatter",
    "all_to_all",
    "send_recv",
    "barrier",
];
