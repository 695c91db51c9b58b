//! Times the shared-memory group's all-reduce beside `MPI_Allreduce`. `cargo xtask bench all-reduce` runs it.
//!
//! Given the paths of launchers, it starts itself as two ranks under each. There the two take turns on the
//! same buffer, in place, so that a slow spell of the machine falls on both.

use std::error::Error;
use std::ffi::c_int;
use std::process::Command;
use std::time::Instant;

use fluid::Tensor;
use fluid::distributed::{Mode, ReduceOp};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use phi::comm::{GROUP_VARIABLE, shared::Segment};

type Outcome = Result<(), Box<dyn Error>>;
type AllReduce = unsafe extern "C" fn(usize, *mut u8, c_int, usize, usize, usize) -> c_int;

const ROUNDS: usize = 15;

fn main() -> Outcome {
    if std::env::var_os(GROUP_VARIABLE).is_some() {
        return rank();
    }
    for launcher in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        println!("{launcher}\n{:>9} {:>12} {:>12} {:>6}", "KiB", "oarlock us", "MPI us", "ratio");
        let (segment, mut job) = (Segment::create()?, Command::new(&launcher));
        job.args(["-n", "2", "sh", "-c", "RANK=$PMI_RANK$OMPI_COMM_WORLD_RANK WORLD_SIZE=2 exec \"$0\""]);
        job.envs(
            ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"]
                .map(|name| (name, "1")),
        );
        // Open MPI would otherwise yield its core if it takes two threads of one core for too few.
        job.env("OMPI_MCA_mpi_yield_when_idle", "0");
        if !job.arg(std::env::current_exe()?).env(GROUP_VARIABLE, segment.path()).status()?.success() {
            return Err(format!("{launcher} failed").into());
        }
    }
    Ok(())
}

fn rank() -> Outcome {
    let is_open_mpi = std::env::var_os("OMPI_COMM_WORLD_RANK").is_some();
    // SAFETY: it is the launcher's own MPI. The standard fixes the signatures, and each ABI its constants.
    let (mpi, all_reduce, [in_place, float, sum, world]) = unsafe {
        let mpi = Library::open(
            Some(if is_open_mpi { "libmpi.so.40" } else { "libmpich.so.12" }),
            RTLD_NOW | RTLD_GLOBAL,
        )?;
        let address = |name: &str| mpi.get::<*const ()>(name).map(|symbol| *symbol as usize);
        let constants = if is_open_mpi {
            [1, address("ompi_mpi_float")?, address("ompi_mpi_op_sum")?, address("ompi_mpi_comm_world")?]
        } else {
            [usize::MAX, 0x4c00_040a, 0x5800_0003, 0x4400_0000]
        };
        assert_eq!(mpi.get::<unsafe extern "C" fn(usize, usize) -> c_int>("MPI_Init")?(0, 0), 0);
        let all_reduce = *mpi.get::<AllReduce>("MPI_Allreduce")?;
        (std::mem::ManuallyDrop::new(mpi), all_reduce, constants)
    };
    let group = fluid::distributed::init(None)?;
    for bytes in (0..8).map(|step| 4096 << (2 * step)) {
        let (count, calls) = (bytes / 4, ((16 << 20) / bytes).max(1_usize));
        // Zeros stay finite however often they are summed.
        let mut tensor = Tensor::new(&[count], &vec![0.0_f32; count])?;
        let mut seconds = [Vec::new(), Vec::new()];
        for turn in 0..2 * ROUNDS {
            group.barrier()?;
            let start = Instant::now();
            for _ in 0..calls {
                if turn % 2 == 0 {
                    group.all_reduce(&mut tensor, ReduceOp::Sum, Mode::Sync)?;
                } else {
                    let elements = tensor.bytes_mut()?.as_mut_ptr();
                    // SAFETY: the tensor holds `count` floats.
                    let code = unsafe { all_reduce(in_place, elements, count as c_int, float, sum, world) };
                    assert_eq!(code, 0);
                }
            }
            seconds[turn % 2].push(start.elapsed().as_secs_f64() / calls as f64);
        }
        let [ours, theirs] =
            seconds.map(|mut seconds| *seconds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1 * 1e6);
        if group.rank() == 0 {
            println!("{:>9} {ours:>12.2} {theirs:>12.2} {:>6.2}", bytes >> 10, ours / theirs);
        }
    }
    // SAFETY: MPI was initialised above, and is not used again.
    assert_eq!(unsafe { mpi.get::<unsafe extern "C" fn() -> c_int>("MPI_Finalize")?() }, 0);
    Ok(())
}
