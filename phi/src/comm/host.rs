//! Collectives on host memory, as exchanges of messages.
//!
//! Every rank of a group sends every other at least a header, so that all of them notice a disagreement.
//! Reductions combine in the order of the ranks, so every rank and every transport gets the same bits.

use std::mem::MaybeUninit;
use std::time::Duration;

use smallvec::SmallVec;

use super::transport::{Header, Transport};
use super::{Collective, Part, ReduceOp, reduce};
use crate::{DType, DenseTensor, Result};

/// Up to this many bytes in all, one round in which every rank reduces everything beats two.
const ONE_ROUND: usize = 16 << 10;

#[repr(align(64))]
struct Small([MaybeUninit<u8>; ONE_ROUND]);

type PerRank<T> = SmallVec<[T; 8]>;

/// One collective of one group.
pub(super) struct Exchange<'a> {
    pub transport: &'a mut dyn Transport,
    /// The job's rank of each of the group's.
    pub members: &'a [usize],
    pub rank: usize,
    pub group: u64,
    pub timeout: Duration,
    pub collective: &'a Collective,
    pub dtype: DType,
}

impl Exchange<'_> {
    fn header(&self, elements: usize, len: usize) -> Header {
        let numbered = |number: Option<usize>| number.map_or(0, |number| number as u64 + 1);
        Header {
            group: self.group,
            collective: self.collective.code() as u64,
            dtype: numbered((*self.collective != Collective::Barrier).then_some(self.dtype as usize)),
            reduction: numbered(self.collective.reduction().map(|op| op as usize)),
            root: numbered(self.collective.root()),
            elements: elements as u64,
            len: len as u64,
            on_device: 0,
        }
    }

    /// The routes, with an empty part for each member that has none, unless only those named take part.
    fn complete(&self, mut routes: [Vec<Part>; 2]) -> ([Vec<Part>; 2], Option<usize>) {
        if matches!(self.collective, Collective::PointToPoint { .. } | Collective::AllToAll(Some(_))) {
            return (routes, None);
        }
        let elements = routes.iter().flatten().next().map_or(0, |part| part.1.len());
        for parts in &mut routes {
            let absent: PerRank<_> =
                (0..self.members.len()).filter(|&peer| parts.iter().all(|part| part.0 != peer)).collect();
            parts.extend(absent.into_iter().map(|peer| (peer, 0..0)));
        }
        (routes, Some(elements))
    }

    /// Exchanges only the headers, for a collective that a device will carry out.
    pub fn agree(&mut self, routes: [Vec<Part>; 2]) -> Result<()> {
        let ([sends, receives], elements) = self.complete(routes);
        let header =
            |part: &Part| Header { on_device: 1, ..self.header(elements.unwrap_or(part.1.len()), 0) };
        let sends: PerRank<_> =
            sends.iter().map(|part| (self.members[part.0], header(part), &[][..])).collect();
        let receives: PerRank<_> = receives.iter().map(|part| (self.members[part.0], header(part))).collect();
        self.transport.exchange(&sends, &receives, &mut |_, _, _| {}, self.timeout)
    }

    /// Without an input, the output is one too.
    pub fn run(&mut self, routes: [Vec<Part>; 2], input: Option<&[u8]>, output: &mut [u8]) -> Result<()> {
        if let &Collective::AllReduce(op) = self.collective {
            return self.all_reduce(op, input, output);
        }
        let ([sends, receives], elements) = self.complete(routes);
        let is_read = sends.iter().any(|part| !part.1.is_empty());
        let copy = (input.is_none() && is_read).then(|| self.aligned_copy(output)).transpose()?;
        let input = copy.as_ref().map_or(Ok(input.unwrap_or_default()), DenseTensor::bytes)?;
        let reduction =
            self.collective.reduction().filter(|_| receives.iter().any(|part| !part.1.is_empty()));
        self.round(elements, [&sends, &receives], input, output, reduction)
    }

    fn aligned_copy(&self, bytes: &[u8]) -> Result<DenseTensor> {
        DenseTensor::from_bytes(DType::U8, &[bytes.len()], bytes)
    }

    /// With a reduction, every part that is received is the whole of `output`.
    fn round(
        &mut self,
        elements: Option<usize>,
        [sends, receives]: [&[Part]; 2],
        input: &[u8],
        output: &mut [u8],
        reduction: Option<ReduceOp>,
    ) -> Result<()> {
        let (dtype, size) = (self.dtype, self.dtype.size());
        let header = |part: &Part| self.header(elements.unwrap_or(part.1.len()), part.1.len() * size);
        let bytes = |part: &Part| &input[part.1.start * size..part.1.end * size];
        let messages: PerRank<_> =
            sends.iter().map(|part| (self.members[part.0], header(part), bytes(part))).collect();
        let expected: PerRank<_> = receives.iter().map(|part| (self.members[part.0], header(part))).collect();
        let mut sink = |index: usize, offset: usize, bytes: &[u8]| {
            let target = &mut output[receives[index].1.start * size + offset..][..bytes.len()];
            match reduction {
                Some(op) if index > 0 => reduce::combine(op, dtype, target, bytes),
                _ => target.copy_from_slice(bytes),
            }
        };
        self.transport.exchange(&messages, &expected, &mut sink, self.timeout)?;
        if let Some(op) = reduction {
            reduce::finish(op, dtype, output, self.members.len());
        }
        Ok(())
    }

    /// Each rank reduces a share, and then all gather the shares. It goes piece by piece, so that a piece is
    /// still in the cache for its second round.
    fn all_reduce(&mut self, op: ReduceOp, input: Option<&[u8]>, output: &mut [u8]) -> Result<()> {
        let (ranks, size, total) =
            (self.members.len(), self.dtype.size(), Some(output.len() / self.dtype.size()));
        let everyone = |len: usize| (0..ranks).map(|peer| (peer, 0..len)).collect::<PerRank<_>>();
        if output.len() * ranks <= ONE_ROUND {
            let (mut copy, parts) =
                (Small([MaybeUninit::uninit(); ONE_ROUND]), everyone(output.len() / size));
            let input = input.unwrap_or_else(|| copy.0[..output.len()].write_copy_of_slice(output));
            return self.round(total, [&parts, &parts], input, output, Some(op));
        }
        let piece = self.transport.piece() * ranks;
        let mut scratch = DenseTensor::zeros(
            DType::U8,
            &[if input.is_none() && self.rank > 1 { piece.min(output.len()) / ranks + size } else { 0 }],
        )?;
        for (index, output) in output.chunks_mut(piece).enumerate() {
            let len = output.len() / size;
            let edge = |peer: usize| len * peer / ranks;
            let shares: PerRank<_> = (0..ranks).map(|peer| (peer, edge(peer)..edge(peer + 1))).collect();
            let own = shares[self.rank].1.start * size..shares[self.rank].1.end * size;
            let terms = everyone(own.len() / size);
            match input {
                Some(input) => self.round(
                    total,
                    [&shares, &terms],
                    &input[index * piece..],
                    &mut output[own.clone()],
                    Some(op),
                )?,
                // The first two terms commute, so these ranks can add to their own where it lies.
                None if self.rank <= 1 => self.trade_shares(total, &shares, output, Some(op))?,
                None => {
                    let sums = &mut scratch.bytes_mut()?[..own.len()];
                    self.round(total, [&shares, &terms], output, sums, Some(op))?;
                    output[own.clone()].copy_from_slice(sums);
                }
            }
            self.trade_shares(total, &shares, output, None)?;
        }
        Ok(())
    }

    /// With a reduction, sends the others their shares of `output` and combines theirs into its own. Without,
    /// sends them its own and takes theirs.
    fn trade_shares(
        &mut self,
        total: Option<usize>,
        shares: &[Part],
        output: &mut [u8],
        reduction: Option<ReduceOp>,
    ) -> Result<()> {
        let (dtype, size, mut rest) = (self.dtype, self.dtype.size(), output);
        let cut = |share: &Part| {
            (self.members[share.0], rest.split_off_mut(..share.1.len() * size).unwrap_or_default())
        };
        let mut others: PerRank<_> = shares.iter().map(cut).collect();
        let (_, own) = others.remove(self.rank);
        let header = |bytes: &[u8]| self.header(total.unwrap_or(0), bytes.len());
        let Some(op) = reduction else {
            let messages: PerRank<_> = others.iter().map(|other| (other.0, header(own), &*own)).collect();
            let expected: PerRank<_> = others.iter().map(|other| (other.0, header(other.1))).collect();
            let mut sink = |index: usize, offset: usize, bytes: &[u8]| {
                others[index].1[offset..][..bytes.len()].copy_from_slice(bytes)
            };
            return self.transport.exchange(&messages, &expected, &mut sink, self.timeout);
        };
        let messages: PerRank<_> = others.iter().map(|other| (other.0, header(other.1), &*other.1)).collect();
        let expected: PerRank<_> = others.iter().map(|other| (other.0, header(own))).collect();
        let mut sink = |_, offset: usize, bytes: &[u8]| {
            reduce::combine(op, dtype, &mut own[offset..][..bytes.len()], bytes)
        };
        self.transport.exchange(&messages, &expected, &mut sink, self.timeout)?;
        reduce::finish(op, dtype, own, self.members.len());
        Ok(())
    }
}
