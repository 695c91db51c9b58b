//! The kinds of collective. Each works on one flat input and one flat output on each rank.

use std::ops::Range;

use crate::device::ReduceOp;

/// A rank, and the elements that go to it or come from it.
pub type Part = (usize, Range<usize>);

/// One operation among the ranks of a group. Ranks have the group's own numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// Combines the inputs on every rank.
    AllReduce(ReduceOp),
    /// Combines the inputs on this root. Only its output is written.
    Reduce(ReduceOp, usize),
    /// Combines the inputs, and gives each rank its equal share.
    ReduceScatter(ReduceOp),
    /// Joins this part of each input, or the whole, on every rank.
    AllGather(Option<Range<usize>>),
    /// Gives every rank this root's input.
    Broadcast(usize),
    /// Joins the inputs on this root.
    Gather(usize),
    /// Gives each rank its equal share of this root's input.
    Scatter(usize),
    /// Sends each rank a share of the input, and joins the shares received. Without counts, all are equal.
    AllToAll(Option<Counts>),
    /// Transfers between pairs of ranks. Only the ranks that are named take part.
    PointToPoint {
        /// The parts of the input that are sent.
        sends: Vec<Part>,
        /// The parts of the output that are received.
        receives: Vec<Part>,
    },
    /// Waits for every rank.
    Barrier,
}

/// The numbers of elements in an all-to-all with unequal shares, in the order of the ranks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Counts {
    /// How many go to each rank.
    pub sent: Vec<usize>,
    /// How many come from each rank.
    pub received: Vec<usize>,
}

/// The names of the collectives, by [code](Collective::code).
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

impl Collective {
    /// The name in errors and listings.
    pub fn name(&self) -> &'static str {
        NAMES[self.code()]
    }

    /// The number of its kind in a message's header.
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
        match *self {
            Self::AllReduce(op) | Self::Reduce(op, _) | Self::ReduceScatter(op) => Some(op),
            _ => None,
        }
    }

    /// Its root, if it has one.
    pub fn root(&self) -> Option<usize> {
        match *self {
            Self::Reduce(_, root) | Self::Broadcast(root) | Self::Gather(root) | Self::Scatter(root) => {
                Some(root)
            }
            _ => None,
        }
    }
}
