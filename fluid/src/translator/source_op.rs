//! One operator of a file, seen the same way in both formats, and the means to translate it.
//!
//! Operands go by their PIR position. An attribute's name is written `pir|legacy` where the two differ.

use std::cell::Cell;
use std::sync::Arc;

use phi::device::Priority;
use phi::ops::{Cast, Concat, DynamicAttrOp, Flatten, PerResult, WithRank};
use phi::{DType, DenseTensor, Fact, Op, Result, Scalar, bail, enforce, enforce_eq, error};

use super::attribute::{FromAttribute, is_harmless};
use super::{Import, Scope};
use crate::format::{Attribute, Declared, Format, Operation, Slot, VariableId};
use crate::ir::{Operands, Origin, StreamName, ValueId, fold};

/// Results up to this size are computed at once, since they may be the axes or shapes of later operators.
const FOLDED_ELEMENTS: usize = 256;

pub(super) struct SourceOp<'a, 'p> {
    pub scope: &'a mut Scope<'p>,
    pub operation: &'a Operation,
    pub(super) import: &'static Import,
    pub origin: Origin,
    read_attributes: Vec<bool>,
    /// The number of leading operands that the import has asked for.
    read_operands: usize,
    first_operand: Option<ValueId>,
    /// Whether the import has asked for a rank that only a call can tell.
    lacks_rank: Cell<bool>,
    /// Whether such operands are taken to have their declared ranks, which each call then checks.
    trusts_ranks: bool,
}

impl<'a, 'p> SourceOp<'a, 'p> {
    pub fn translate(scope: &'a mut Scope<'p>, operation: &'a Operation, origin: Origin) -> Result<()> {
        let Some(import) = Import::find(scope.program.format, &operation.name) else {
            bail!(Unimplemented, "the operator is unsupported")
        };
        let read_attributes = vec![false; operation.attributes.len()];
        let mut op = Self {
            scope,
            operation,
            import,
            origin,
            read_attributes,
            read_operands: 0,
            first_operand: None,
            lacks_rank: false.into(),
            trusts_ranks: false,
        };
        op.origin.stream = op.requested_stream()?;
        let mut outcome = (import.translate)(&mut op);
        // Declarations can be wrong, so they are the last resort.
        if outcome.is_err() && op.lacks_rank.get() {
            op.trusts_ranks = true;
            outcome = (import.translate)(&mut op);
        }
        outcome?;
        op.keep_x_shape()?;
        op.check_nothing_is_left()
    }

    /// A backward pass reads an operand's shape from this extra result. The operand itself serves.
    fn keep_x_shape(&mut self) -> Result<()> {
        let first =
            |slots: &'a [Slot], name| slots.iter().find(|slot| slot.name == name)?.variables.first().copied();
        let Some((shape, x)) = first(&self.operation.outputs, "XShape").zip(self.first_operand) else {
            return Ok(());
        };
        self.scope.write(shape, &[x])
    }

    fn requested_stream(&mut self) -> Result<Option<StreamName>> {
        let (name, rank) =
            (self.attr_or("execution_stream", String::new())?, self.attr_or("stream_priority", 0_i64)?);
        let priority = if rank < 0 { Priority::High } else { Priority::Normal };
        Ok((!["", "auto", "DefaultStream"].contains(&&*name))
            .then(|| StreamName { name: name.into(), priority }))
    }

    /// What the import did not look at could change the answer, so it is an error.
    fn check_nothing_is_left(&self) -> Result<()> {
        for ((name, value), &read) in self.operation.attributes.iter().zip(&self.read_attributes) {
            let is_known = read || self.import.harmless.contains(&name.as_str()) || is_harmless(name, value);
            enforce!(is_known, Unimplemented, "the attribute {name:?} is unsupported");
        }
        let known_slots =
            || self.import.input_slots.iter().take(self.read_operands).flat_map(|slot| slot.split('|'));
        for (position, slot) in
            self.operation.inputs.iter().enumerate().filter(|(_, slot)| !slot.variables.is_empty())
        {
            if self.is_legacy() {
                let is_known = known_slots().any(|name| name == slot.name);
                enforce!(is_known, Unimplemented, "the input {:?} is unsupported", slot.name);
            } else {
                enforce!(position < self.read_operands, Unimplemented, "operand {position} is unsupported");
            }
        }
        Ok(())
    }

    pub fn is_legacy(&self) -> bool {
        self.scope.program.format == Format::Legacy
    }

    pub fn fact(&self, value: ValueId) -> &Fact {
        &self.scope.graph()[value].fact
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.fact(value).dtype
    }

    pub fn rank(&self, value: ValueId) -> Result<usize> {
        self.lacks_rank.set(self.lacks_rank.get() || self.fact(value).rank().is_none());
        self.fact(value)
            .rank()
            .ok_or_else(|| error!(Unimplemented, "an operand's rank is known only in a call"))
    }

    fn raw_attribute(&mut self, names: &str) -> Option<&'a (String, Attribute)> {
        let attributes = &self.operation.attributes;
        let index =
            names.split('|').find_map(|name| attributes.iter().position(|(found, _)| found == name))?;
        self.read_attributes[index] = true;
        Some(&attributes[index])
    }

    pub fn optional_attr<T: FromAttribute>(&mut self, names: &str) -> Result<Option<T>> {
        let Some((name, value)) = self.raw_attribute(names) else { return Ok(None) };
        let wrong = || {
            error!(InvalidArgument, "the attribute {name:?} is {:.80}, not {}", format!("{value:?}"), T::KIND)
        };
        T::from_attribute(value).ok_or_else(wrong).map(Some)
    }

    pub fn attr_or<T: FromAttribute>(&mut self, names: &str, default: T) -> Result<T> {
        Ok(self.optional_attr(names)?.unwrap_or(default))
    }

    pub fn attr<T: FromAttribute>(&mut self, names: &str) -> Result<T> {
        self.optional_attr(names)?
            .ok_or_else(|| error!(InvalidArgument, "the attribute {names:?} is missing"))
    }

    fn read(&mut self, variables: &[VariableId]) -> Result<Operands> {
        let mut all = Operands::new();
        for &variable in variables {
            let (mut values, declared) =
                (self.scope.read(variable)?, &self.scope.program.variables[variable].declared);
            if let ([value], Some(declared)) = (&mut values[..], declared)
                && self.trusts_ranks
                && self.fact(*value).rank().is_none()
            {
                *value = self.push(WithRank(declared.shape.len()), &[*value])?;
            }
            all.extend(values);
        }
        Ok(all)
    }

    fn operand_variables(&self, position: usize) -> &'a [VariableId] {
        let inputs = &self.operation.inputs;
        let slot = if self.is_legacy() {
            let mut names =
                self.import.input_slots.get(position).into_iter().flat_map(|slot| slot.split('|'));
            names.find_map(|name| inputs.iter().find(|slot| slot.name == name && !slot.variables.is_empty()))
        } else {
            inputs.get(position)
        };
        slot.map_or(&[], |slot| &slot.variables)
    }

    /// The tensors of an operand; none if it is absent.
    pub fn list(&mut self, position: usize) -> Result<Operands> {
        self.skip_operand(position);
        self.read(self.operand_variables(position))
    }

    /// The first `N` operands.
    pub fn inputs<const N: usize>(&mut self) -> Result<[ValueId; N]> {
        let values = (0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| values[position]))
    }

    /// Declares that an operand does not matter.
    pub fn skip_operand(&mut self, position: usize) {
        self.read_operands = self.read_operands.max(position + 1);
    }

    /// The number of operands in PIR.
    pub fn operand_count(&self) -> usize {
        self.operation.inputs.len()
    }

    pub fn optional_input(&mut self, position: usize) -> Result<Option<ValueId>> {
        let values = self.list(position)?;
        enforce!(values.len() < 2, InvalidArgument, "operand {position} is a list, not one tensor");
        self.first_operand = self.first_operand.or(values.first().copied().filter(|_| position == 0));
        Ok(values.first().copied())
    }

    pub fn input(&mut self, position: usize) -> Result<ValueId> {
        self.optional_input(position)?.ok_or_else(|| error!(InvalidArgument, "operand {position} is missing"))
    }

    /// Numbers that come as an operand, as a list of operands, or else as an attribute: always a vector.
    pub fn vector(&mut self, position: usize, names: &str, dtype: DType) -> Result<Option<ValueId>> {
        let mut parts = self.list(position)?;
        match self.raw_attribute(names) {
            _ if !parts.is_empty() => {}
            None => return Ok(None),
            Some((_, Attribute::Variables(variables))) => parts = self.read(variables)?,
            Some(_) => {
                let numbers: Vec<Scalar> = self.attr(names)?;
                return self.constant(dtype, &[numbers.len()], numbers).map(Some);
            }
        }
        for part in &mut parts {
            if self.fact(*part).rank() != Some(1) {
                *part = self.push(Flatten { first: 0, last: -1 }, &[*part])?;
            }
            *part = self.cast(*part, dtype)?;
        }
        if let [whole] = parts[..] {
            Ok(Some(whole))
        } else {
            self.push(Concat { axis: 0 }, &parts).map(Some)
        }
    }

    /// A [`Self::vector`] of integers that must be there.
    pub fn indices(&mut self, position: usize, names: &str) -> Result<ValueId> {
        self.vector(position, names, DType::I64)?
            .ok_or_else(|| error!(InvalidArgument, "{names:?} is missing"))
    }

    /// A [`Self::vector`] that must be known at load.
    pub fn known<T: phi::Element>(&mut self, position: usize, names: &str) -> Result<Option<Vec<T>>> {
        let Some(vector) = self.vector(position, names, T::DTYPE)? else { return Ok(None) };
        let Some(tensor) = &self.fact(vector).value else {
            bail!(Unimplemented, "{names:?} is computed in a call, but has to be a constant")
        };
        Ok(Some(tensor.data()?.to_vec()))
    }

    /// One number that must be known at load.
    pub fn known_or<T: phi::Element>(&mut self, position: usize, names: &str, default: T) -> Result<T> {
        let numbers = self.known(position, names)?.unwrap_or(vec![default]);
        enforce_eq!(numbers.len(), 1, InvalidArgument, "{names:?} has the wrong number of elements");
        Ok(numbers[0])
    }

    pub fn constant(&mut self, dtype: DType, dims: &[usize], elements: Vec<Scalar>) -> Result<ValueId> {
        let expected = phi::shape::byte_size(dtype, dims)? / dtype.size();
        enforce_eq!(elements.len(), expected, InvalidArgument, "a literal has the wrong number of elements");
        Ok(self.scope.graph_mut().add_constant(DenseTensor::from_scalars(dtype, dims, elements)?))
    }

    pub fn integers(&mut self, elements: &[i64]) -> Result<ValueId> {
        Ok(self.scope.graph_mut().add_constant(DenseTensor::from_slice(&[elements.len()], elements)?))
    }

    pub fn cast(&mut self, value: ValueId, dtype: DType) -> Result<ValueId> {
        if self.fact(value).dtype == dtype { Ok(value) } else { self.push(Cast(dtype), &[value]) }
    }

    /// Appends an operator with any number of results.
    pub fn push_many(&mut self, op: impl Op, inputs: &[ValueId]) -> Result<PerResult<ValueId>> {
        let graph = self.scope.graph_mut();
        let folded = fold(&op, &graph.facts(inputs), FOLDED_ELEMENTS);
        if let Some(results) = folded {
            return Ok(results.into_iter().map(|result| graph.add_constant(result)).collect());
        }
        graph.append(Arc::new(op), inputs, self.origin.clone())
    }

    pub fn push(&mut self, op: impl Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.push_many(op, inputs)?[0])
    }

    /// The name in the file of an operand's first variable.
    pub fn operand_name(&self, position: usize) -> Option<String> {
        let variable = *self.operation.inputs.get(position)?.variables.first()?;
        Some(self.scope.program.variables[variable].name.clone())
    }

    /// How the file declares an operand's first variable.
    pub fn declared_operand(&self, position: usize) -> Option<&'p Declared> {
        self.scope.program.variables[*self.operand_variables(position).first()?].declared.as_ref()
    }

    /// Whether an operand is a tensor array.
    pub fn is_array(&self, position: usize) -> bool {
        self.operand_variables(position)
            .iter()
            .any(|&variable| self.scope.program.variables[variable].array.is_some())
    }

    /// Appends the operator that `build` makes of a [`Self::vector`], even of one that only a call computes.
    /// `example` is any valid vector, and stands for an absent one.
    pub fn with_numbers<T: Op>(
        &mut self,
        position: usize,
        names: &str,
        example: &[i64],
        operands: &[ValueId],
        build: impl Fn(&[i64]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<PerResult<ValueId>> {
        let Some(vector) = self.vector(position, names, DType::I64)? else {
            return self.push_many(build(example)?, operands);
        };
        if let Some(numbers) = &self.fact(vector).value {
            return self.push_many(build(numbers.data()?)?, operands);
        }
        let example = Arc::new(build(example)?);
        let build = Box::new(move |numbers: &[i64]| build(numbers).map(|op| Arc::new(op) as _));
        self.push_many(
            DynamicAttrOp { example, operands: operands.len(), build },
            &[operands, &[vector]].concat(),
        )
    }

    /// Like [`Self::with_numbers`], for one number.
    pub fn with_axis<T: Op>(
        &mut self,
        position: usize,
        names: &str,
        default: i64,
        operands: &[ValueId],
        build: impl Fn(i64) -> T + Send + Sync + 'static,
    ) -> Result<PerResult<ValueId>> {
        self.with_numbers(position, names, &[default], operands, move |numbers| match *numbers {
            [axis] => Ok(build(axis)),
            _ => Err(error!(InvalidArgument, "{numbers:?} is not one axis")),
        })
    }

    /// A [`Self::vector`] of one number, as a 0-D tensor with the type of `model`.
    pub fn number(&mut self, position: usize, names: &str, model: ValueId, default: f64) -> Result<ValueId> {
        match self.vector(position, names, self.dtype(model))? {
            Some(vector) => self.reshape(vector, &[]),
            None => self.number_like(model, default),
        }
    }

    /// Whether a [`Self::vector`] is absent or known at load.
    pub fn is_known(&mut self, position: usize, names: &str) -> Result<bool> {
        Ok(self.vector(position, names, DType::F64)?.is_none_or(|vector| self.fact(vector).value.is_some()))
    }
}
