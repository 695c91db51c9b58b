//! A forward and a backward block, run on live tensors.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use phi::{Context, DType, Fact, Place, Result, error};

use crate::executor::{Executor, Request};
use crate::format::{Program, VariableId};
use crate::lower::{Target, compile};
use crate::model::without_panics;
use crate::translator::{self, GraphIo, Input, Output, Translation, Wanted};
use crate::{Options, Tensor};

/// Tensors by name.
pub type Scope = BTreeMap<String, Tensor>;

/// The two blocks of a differentiable function, as Paddle 2 writes them for `to_static`.
///
/// The blocks have no feeds, fetches or weights. A program is made around a block from the tensors of a call:
/// a `data` operator at each tensor's own place, and a `shadow_output` for each result. It is cached by the
/// tensors' names, types, ranks and places.
pub struct ProgramPair {
    blocks: [Program; 2],
    /// The free variables of each block.
    free: [BTreeSet<VariableId>; 2],
    target: Target,
    cache: Mutex<HashMap<Key, Arc<Built>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    block: usize,
    inputs: Vec<(VariableId, DType, usize, Place)>,
    outputs: Vec<String>,
}

struct Built {
    executor: Executor,
    outputs: Vec<String>,
    ir: String,
}

const FORWARD: usize = 0;
const BACKWARD: usize = 1;

impl ProgramPair {
    /// Takes each block as a serialised `ProgramDesc`. The weights in `options` are not used.
    pub fn new(forward: &[u8], backward: &[u8], options: &Options) -> Result<Self> {
        let parse = |bytes, which| {
            let program = Program::parse(bytes)
                .and_then(|program| translator::check_support(&program).map(|()| program));
            program.context(|| format!("in the {which} block"))
        };
        without_panics(|| {
            let blocks = [parse(forward, "forward")?, parse(backward, "backward")?];
            let free = blocks.each_ref().map(free_variables);
            Ok(Self { blocks, free, target: options.target()?, cache: Mutex::default() })
        })
    }

    /// Runs the forward block on its inputs and parameters, and adds to the scope the `outputs`, all that the
    /// backward block reads, and any new values of parameters. They are at the pair's place.
    pub fn forward(&self, scope: &mut Scope, outputs: &[&str]) -> Result<()> {
        self.run(FORWARD, scope, outputs)
    }

    /// Runs the backward block on what the scope has, and adds the `gradients` to it.
    pub fn backward(&self, scope: &mut Scope, gradients: &[&str]) -> Result<()> {
        self.run(BACKWARD, scope, gradients)
    }

    /// The text of each program that has been made so far, in no order.
    pub fn programs(&self) -> Vec<String> {
        self.cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .map(|built| built.ir.clone())
            .collect()
    }

    fn run(&self, block: usize, scope: &mut Scope, outputs: &[&str]) -> Result<()> {
        without_panics(|| {
            let program = &self.blocks[block];
            let given = self.free[block]
                .iter()
                .filter_map(|&id| Some((id, &scope.get(&program.variables[id].name)?.0)));
            let (ids, tensors): (Vec<_>, Vec<_>) = given.unzip();
            let inputs = ids
                .into_iter()
                .zip(&tensors)
                .map(|(id, tensor)| (id, tensor.dtype(), tensor.dims().len(), tensor.place().clone()));
            let built = self.built(Key {
                block,
                inputs: inputs.collect(),
                outputs: outputs.iter().map(|&name| name.into()).collect(),
            })?;

            let place = self.target.context.place();
            let ready = |tensor: &phi::DenseTensor| {
                tensor.wait(None).and_then(|()| {
                    tensor.at(if place.is_accelerator() { tensor.place() } else { place }, None)
                })
            };
            let results = built
                .executor
                .run(tensors.into_iter().map(ready).collect::<Result<_>>()?, &mut Request::default())?;
            let results = results
                .into_iter()
                .map(|result| result.at(place, None).map(Tensor))
                .collect::<Result<Vec<_>>>()?;
            scope.extend(built.outputs.iter().cloned().zip(results));
            Ok(())
        })
    }

    fn built(&self, key: Key) -> Result<Arc<Built>> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(built) = cache.get(&key) {
            return Ok(built.clone());
        }
        let program = &self.blocks[key.block];
        let find = |name: &str| program.variables.iter().position(|variable| variable.name == name);
        let input = |(variable, dtype, rank, place): &(_, _, _, Place)| Input {
            variable: *variable,
            fact: Fact::new(*dtype, vec![None; *rank]),
            place: Some(place.clone()),
        };
        let mut outputs = BTreeMap::new();
        if key.block == FORWARD {
            let backward = &self.blocks[BACKWARD];
            let saved = self.free[BACKWARD].iter().filter_map(|&id| find(&backward.variables[id].name));
            outputs.extend(
                saved.chain(key.inputs.iter().map(|input| input.0)).map(|id| (id, Wanted::IfWritten)),
            );
        }
        for name in &key.outputs {
            outputs.insert(
                find(name).ok_or_else(|| error!(NotFound, "the block has no variable {name:?}"))?,
                Wanted::OnAccelerator,
            );
        }
        let mut outputs: Vec<_> = outputs
            .into_iter()
            .map(|(id, wanted)| Output { name: program.variables[id].name.clone(), variable: id, wanted })
            .collect();
        outputs.sort_by(|a, b| a.name.cmp(&b.name));
        let Translation { graph, .. } = translator::translate(
            program,
            &Vec::new(),
            &GraphIo { inputs: key.inputs.iter().map(input).collect(), outputs },
        )?;
        let (ir, outputs) = (graph.to_string(), graph.outputs.iter().map(|(name, _)| name.clone()).collect());
        Ok(cache
            .entry(key)
            .or_insert(Arc::new(Built { executor: compile(graph, &self.target)?, outputs, ir }))
            .clone())
    }
}

/// The variables that a block reads before it writes them.
fn free_variables(program: &Program) -> BTreeSet<VariableId> {
    let (mut free, mut written) = (BTreeSet::new(), BTreeSet::new());
    for operation in &program.blocks[0].operations {
        free.extend(
            operation.inputs.iter().flat_map(|slot| &slot.variables).filter(|id| !written.contains(*id)),
        );
        written.extend(operation.outputs.iter().flat_map(|slot| &slot.variables).copied());
    }
    free
}

impl fmt::Debug for ProgramPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProgramPair({})", self.target.context.place())
    }
}
