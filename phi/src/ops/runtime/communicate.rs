//! Collectives as operators.

use smallvec::smallvec;

use crate::comm::{Collective, ring};
use crate::device::{Stream, copy};
use crate::ops::rules::one;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::Shape;
use crate::{DType, DenseTensor, Fact, Result};

/// A collective among the ranks of a ring. Parts are cut from the first axis and joined along it.
///
/// A send gives its operand back, and so does a barrier. A receive takes only the result's shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Communicate {
    #[allow(missing_docs)]
    pub kind: Communication,
    #[allow(missing_docs)]
    pub ring: i64,
    /// The size of the ring, if the program says. It must, where the result's shape depends on it.
    pub ranks: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Communication {
    Collective(Collective),
    Send { peer: usize },
    Receive { peer: usize, dtype: DType },
}

impl Communicate {
    /// Runs it on the host, or queues it on a stream.
    pub(crate) fn launch(
        &self,
        input: &DenseTensor,
        output: &mut DenseTensor,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let group = ring(self.ring)?;
        enforce_eq!(
            group.size(),
            self.ranks.unwrap_or(group.size()),
            InvalidArgument,
            "the program is for another number of ranks"
        );
        match self.kind {
            Communication::Send { peer } => {
                let sends = vec![(peer, 0..input.numel())];
                group.run(
                    &Collective::PointToPoint { sends, receives: Vec::new() },
                    Some(input),
                    None,
                    stream,
                )
            }
            Communication::Receive { peer, .. } => {
                let receives = vec![(peer, 0..output.numel())];
                group.run(
                    &Collective::PointToPoint { sends: Vec::new(), receives },
                    None,
                    Some(output),
                    stream,
                )
            }
            Communication::Collective(Collective::Barrier) => stream
                .map_or(Ok(()), Stream::synchronize)
                .and_then(|()| group.run(&Collective::Barrier, None, None, None)),
            Communication::Collective(ref collective) => {
                if matches!(*collective, Collective::Reduce(_, root) if root != group.rank()) {
                    copy(output, input, stream)?;
                }
                group.run(collective, Some(input), Some(output), stream)
            }
        }
    }
}

impl Op for Communicate {
    fn name(&self) -> &'static str {
        match &self.kind {
            Communication::Collective(collective) => collective.name(),
            Communication::Send { .. } => "send",
            Communication::Receive { .. } => "recv",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(smallvec![if let Communication::Receive { dtype, .. } = self.kind { dtype } else { inputs[0] }])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let collective = match &self.kind {
            Communication::Collective(collective) => collective,
            Communication::Send { .. } => return one(inputs[0].ranked()?),
            Communication::Receive { dtype, .. } => {
                return crate::ops::Expand.shapes(&[&Fact::new(*dtype, []), inputs[0]]);
            }
        };
        let mut shape = Shape::from_slice(inputs[0].ranked()?);
        let is_joined = matches!(collective, Collective::AllGather(_) | Collective::Gather(_));
        if is_joined || matches!(collective, Collective::ReduceScatter(_) | Collective::Scatter(_)) {
            let Some(ranks @ 1..) = self.ranks else {
                bail!(InvalidArgument, "{} needs the number of ranks", self.name())
            };
            shape.extend(shape.is_empty().then_some(Some(1)));
            let divides = is_joined || shape[0].is_none_or(|rows| rows.is_multiple_of(ranks));
            enforce!(
                divides,
                InvalidArgument,
                "the first axis of {} does not divide between {ranks} ranks",
                inputs[0]
            );
            shape[0] = shape[0].map(|rows| if is_joined { rows.saturating_mul(ranks) } else { rows / ranks });
        }
        one(shape)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        self.launch(inputs[0], &mut outputs[0], None)
    }

    fn role(&self, _: usize) -> Role {
        if let Communication::Receive { .. } = self.kind { Role::Attribute } else { Role::Data }
    }

    fn is_view(&self) -> bool {
        matches!(self.kind, Communication::Send { .. } | Communication::Collective(Collective::Barrier))
    }

    fn has_effects(&self) -> bool {
        true
    }
}
