//! One operator of a file, seen the same way in both formats, and the means to translate it.
//!
//! Operands go by their PIR position. An attribute's name is written `pir|legacy` where the two differ.

use std::sync::Arc;

use phi::device::Priority;
use phi::ops::{Cast, Concat, Flatten, PerResult, Unsqueeze};
use phi::{DType, DenseTensor, Fact, Op, Result, Scalar, bail, enforce, enforce_eq, error};

use super::attribute::{FromAttribute, is_harmless};
use super::{Import, Scope};
use crate::format::{Attribute, Format, Operation, Slot, VariableId};
use crate::ir::{Operands, Origin, StreamName, ValueId, fold};

/// Results up to this size are computed at once, since they may be the axes or shapes of later operators.
const FOLDED_ELEMENTS: usize = 256;

pub(super) struct SourceOp<'a, 'p> {
    pub scope: &'a mut Scope<'p>,
    pub operation: &'a Operation,
    import: &'static Import,
    pub origin: Origin,
    read_attributes: Vec<bool>,
    /// The number of leading operands that the import has asked for.
    read_operands: usize,
    first_operand: Option<ValueId>,
}

impl<'a, 'p> SourceOp<'a, 'p> {
    pub fn translate(scope: &'a mut Scope<'p>, operation: &'a Operation, origin: Origin) -> Result<()> {
        let Some(import) = Import::find(scope.program.format, &operation.name) else {
            bail!(Unimplemented, "the operator is unsupported")
        };
        let read_attributes = vec![false; operation.attributes.len()];
        let mut op =
            Self { scope, operation, import, origin, read_attributes, read_operands: 0, first_operand: None };
        op.origin.stream = op.requested_stream()?;
        (import.translate)(&mut op)?;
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

    pub fn rank(&self, value: ValueId) -> Result<usize> {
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
        variables.iter().try_fold(Operands::new(), |mut all, &variable| {
            all.extend(self.scope.read(variable)?);
            Ok(all)
        })
    }

    /// The tensors of an operand; none if it is absent.
    pub fn list(&mut self, position: usize) -> Result<Operands> {
        self.skip_operand(position);
        let inputs = &self.operation.inputs;
        let slot = if self.is_legacy() {
            let mut names =
                self.import.input_slots.get(position).into_iter().flat_map(|slot| slot.split('|'));
            names.find_map(|name| inputs.iter().find(|slot| slot.name == name && !slot.variables.is_empty()))
        } else {
            inputs.get(position)
        };
        self.read(slot.map_or(&[], |slot| &slot.variables))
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

    /// Appends the operator that gives the result.
    pub fn emit(&mut self, op: impl Op, inputs: &[ValueId]) -> Result<()> {
        let results = self.push_many(op, inputs)?;
        self.bind(0, &results)
    }

    /// Appends an operator that gives its operand back, for the sake of its effect.
    pub fn emit_effect(&mut self, op: impl Op) -> Result<()> {
        let operand = self.input(0)?;
        let result = self.push(op, &[operand])?;
        self.bind_unless_in_place(&[result])
    }

    /// For results that are the operands again. In place nothing changes, so a parameter is not updated.
    pub fn bind_unless_in_place(&mut self, results: &[ValueId]) -> Result<()> {
        let operands = self.operation.inputs.first().map_or(&[][..], |slot| &slot.variables);
        if [operands, &[]].contains(&self.output_variables(0)) { Ok(()) } else { self.bind(0, results) }
    }

    /// Binds the result, and the operand too if the operator's PIR name says that it works in place.
    pub fn bind_maybe_in_place(&mut self, result: ValueId) -> Result<()> {
        if !self.is_legacy() && self.operation.name.ends_with('_') {
            self.overwrite(0, result)?;
        }
        self.bind(0, &[result])
    }

    /// The variables of a result; none if it is absent.
    pub fn output_variables(&self, position: usize) -> &'a [VariableId] {
        let outputs = &self.operation.outputs;
        let is_named =
            |slot: &&Slot| self.import.output_slots[position].split('|').any(|name| name == slot.name);
        (if self.is_legacy() { outputs.iter().find(is_named) } else { outputs.get(position) })
            .map_or(&[], |slot| &slot.variables)
    }

    pub fn declared_rank(&self, position: usize) -> Option<usize> {
        Some(
            self.scope.program.variables[*self.output_variables(position).first()?]
                .declared
                .as_ref()?
                .shape
                .len(),
        )
    }

    /// The name in the file of an operand's first variable.
    pub fn operand_name(&self, position: usize) -> Option<String> {
        let variable = *self.operation.inputs.get(position)?.variables.first()?;
        Some(self.scope.program.variables[variable].name.clone())
    }

    /// Gives a PIR operand a new value, as an in-place operator does.
    pub fn overwrite(&mut self, position: usize, value: ValueId) -> Result<()> {
        let mut variables = self.operation.inputs.get(position).into_iter().flat_map(|slot| &slot.variables);
        variables.try_for_each(|&variable| self.scope.write(variable, &[value]))
    }

    /// Says which tensors a result is.
    pub fn bind(&mut self, position: usize, values: &[ValueId]) -> Result<()> {
        let variables = self.output_variables(position);
        if !self.is_legacy() {
            return variables.iter().try_for_each(|&variable| self.scope.write(variable, values));
        }
        enforce_eq!(
            variables.len(),
            values.len(),
            InvalidArgument,
            "the operator has the wrong number of outputs"
        );
        for (&variable, &(mut value)) in variables.iter().zip(values) {
            // Paddle had no 0-D tensors before 2.5. Only the declaration tells which kind a program means.
            let declared = self.scope.program.variables[variable].declared.as_ref();
            if self.fact(value).rank() == Some(0)
                && declared.is_some_and(|declared| declared.shape.len() == 1)
            {
                value = self.push(Unsqueeze(vec![0]), &[value])?;
            }
            self.scope.write(variable, &[value])?;
        }
        Ok(())
    }
}
