//! `oarlock devices`.

use phi::cpu::Isa;
use phi::{ContextPool, Result};

use crate::table::{row, table};

pub(crate) fn execute() -> Result<String> {
    let pool = ContextPool::global();
    let mut found = Vec::new();
    for place in pool.places() {
        let cpu = *pool.get(&place)?.cpu();
        let all: Vec<_> = Isa::available().into_iter().map(Isa::name).collect();
        found.push(row![
            place,
            format!("{} threads, using {} (of {})", cpu.threads(), cpu.isa(), all.join(", "))
        ]);
    }
    let absent = pool.unavailable().into_iter().map(|(kind, reason)| vec![kind, reason]);
    Ok(format!("Places\n{}Unavailable\n{}", table("<<", found), table("<<", absent)))
}
