//! `oarlock devices`.

use phi::cpu::Isa;
use phi::{ContextPool, Place, Result};

use crate::table::{row, table};

pub(crate) fn execute() -> Result<String> {
    let pool = ContextPool::global();
    let (cpu, all) = (
        pool.get(&Place::Cpu)?.cpu().clone(),
        Isa::available().into_iter().map(Isa::name).collect::<Vec<_>>(),
    );
    let describe = |place: &Place| match pool.get(place).map(|context| context.device()) {
        Ok(None) => format!("{} threads, using {} (of {})", cpu.threads(), cpu.isa(), all.join(", ")),
        Ok(Some(device)) => device.description(),
        Err(error) => format!("cannot start: {}", error.message()),
    };
    let found = pool.places().into_iter().map(|place| row![place, describe(&place)]);
    let absent = pool.unavailable().into_iter().map(|(kind, reason)| vec![kind, reason]);
    Ok(format!("Places\n{}Unavailable\n{}", table("<<", found), table("<<", absent)))
}
