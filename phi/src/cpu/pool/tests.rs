//! Tests of the pool as a whole. They prove that threads run together by making them meet, never by timing.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::{MAX_THREADS, Pool, member_index, run};
use crate::Result;
use crate::scope::Budget;

/// A barrier for one use that fails, instead of hanging, if too few threads come.
struct Rendezvous {
    missing: AtomicUsize,
}

impl Rendezvous {
    fn of(threads: usize) -> Self {
        Self { missing: AtomicUsize::new(threads) }
    }

    fn meet(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        self.missing.fetch_sub(1, SeqCst);
        while self.missing.load(SeqCst) > 0 {
            enforce!(Instant::now() < deadline, Fatal, "some threads never came");
            thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }
}

/// Runs a job that ends only if `threads` threads are in it at once.
fn run_together(pool: &Pool, threads: usize) -> Result<()> {
    let all = Rendezvous::of(threads);
    pool.run(threads, threads, &|_| all.meet())
}

fn assert_each_task_runs_once(threads: usize, count: usize) {
    let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
    let task = |index: usize| {
        runs[index].fetch_add(1, SeqCst);
        Ok(())
    };
    run(threads, count, &task).unwrap();
    assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
}

#[test]
fn every_task_runs_once_for_concurrent_callers() {
    thread::scope(|scope| {
        for threads in [1, 2, 3, 7, 70] {
            scope.spawn(move || {
                for round in 0..400 {
                    assert_each_task_runs_once(threads, round % 100);
                }
            });
        }
    });
}

#[test]
fn large_teams_are_complete_whether_new_or_parked() {
    let pool = Pool::with_cores(2);
    for threads in [2, 5, 6, 64, 65, MAX_THREADS] {
        run_together(&pool, threads).unwrap();
        thread::sleep(Duration::from_millis(5));
        run_together(&pool, threads).unwrap();
    }
}

#[test]
fn concurrent_callers_all_get_workers() {
    for (cores, callers, threads) in [(2, 2, 2), (64, 2, 32), (64, 16, 4)] {
        let pool = Pool::with_cores(cores);
        let all = Rendezvous::of(callers * threads);
        thread::scope(|scope| {
            for _ in 0..callers {
                scope.spawn(|| pool.run(threads, threads, &|_| all.meet()).unwrap());
            }
        });
    }
}

#[test]
fn a_second_caller_gets_half_the_cores_while_the_first_has_all() {
    let pool = Pool::with_cores(16);
    let first_has_started = Rendezvous::of(16 + 1);
    let both = Rendezvous::of(16 + 8);
    let first_task = |_| {
        first_has_started.meet()?;
        both.meet()
    };
    thread::scope(|scope| {
        scope.spawn(|| pool.run(16, 16, &first_task).unwrap());
        first_has_started.meet().unwrap();
        pool.run(16, 8, &|_| both.meet()).unwrap();
    });
}

#[test]
fn callers_divide_the_cores() {
    let pool = Pool::with_cores(64);
    let workers = [1, 2, 4, 64, 65].map(|callers| pool.fair_worker_count(64, callers));
    assert_eq!(workers, [63, 31, 15, 1, 0]);
}

#[test]
fn each_share_stays_with_its_thread() {
    let pool = Pool::with_cores(8);
    let pairs = Mutex::new(HashSet::new());
    for _ in 0..10 {
        let all = Rendezvous::of(8);
        let task = |index| {
            assert_eq!(index, member_index());
            pairs.lock().unwrap().insert((index, thread::current().id()));
            all.meet()
        };
        pool.run(8, 8, &task).unwrap();
    }
    assert_eq!(pairs.into_inner().unwrap().len(), 8);
}

#[test]
fn a_failure_reaches_the_caller_and_the_pool_lives_on() {
    let failing = |index| if index == 13 { Err(error!(OutOfRange, "thirteen")) } else { Ok(()) };
    assert_eq!(run(4, 16, &failing).unwrap_err().message(), "thirteen");
    assert!(run(4, 13, &failing).is_ok());
}

#[test]
fn a_panic_in_any_member_becomes_an_error() {
    let pool = Pool::with_cores(8);
    for culprit in [0, 1, 7] {
        let all = Rendezvous::of(8);
        let task = |index| {
            all.meet()?;
            assert!(index != culprit, "a task gave up");
            Ok(())
        };
        assert!(pool.run(8, 8, &task).unwrap_err().message().contains("a task gave up"));
        run_together(&pool, 8).unwrap();
    }
}

#[test]
fn workers_follow_the_budget_of_each_job() {
    let pool = Pool::with_cores(4);
    for limit in [Some(10), None, Some(1000), Some(10)] {
        let all = Rendezvous::of(4);
        let task = |_| {
            all.meet()?;
            assert_eq!(Budget::charge(100).is_ok(), limit != Some(10));
            Ok(())
        };
        Budget::apply(limit.map(Budget::new).as_ref(), || pool.run(4, 4, &task)).unwrap();
    }
}

#[cfg(target_os = "linux")]
mod forks {
    use super::*;

    /// Forks. A child that hangs is ended by an alarm.
    fn fork() -> libc::pid_t {
        // SAFETY: the children only run jobs, and leave through `exit_child`.
        let child = unsafe { libc::fork() };
        assert!(child >= 0);
        if child == 0 {
            // SAFETY: it has no preconditions.
            unsafe { libc::alarm(100) };
        }
        child
    }

    fn exit_child(has_passed: bool) -> ! {
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(i32::from(!has_passed)) }
    }

    fn assert_child_passes(child: libc::pid_t) {
        let mut status = -1;
        // SAFETY: the pointer is to a local variable.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        assert_eq!(status, 0);
    }

    #[test]
    fn a_child_gets_a_new_pool_though_a_job_was_running() {
        let parents_pool = Pool::current().unwrap();
        let (started, has_started) = std::sync::mpsc::channel();
        let gate = Mutex::new(());
        let closed_gate = gate.lock().unwrap();
        let wait_at_gate = |_| {
            started.send(()).unwrap();
            drop(gate.lock());
            Ok(())
        };
        thread::scope(|scope| {
            scope.spawn(|| run(4, 4, &wait_at_gate).unwrap());
            has_started.recv().unwrap();
            let child = fork();
            if child == 0 {
                let pool = Pool::current().unwrap();
                let is_new = !std::ptr::eq(pool, parents_pool) && pool.active_callers.load(SeqCst) == 0;
                exit_child(is_new && run(4, 100, &|_| Ok(())).is_ok());
            }
            drop(closed_gate);
            assert_child_passes(child);
        });
        assert_each_task_runs_once(4, 100);
    }

    #[test]
    fn a_child_that_is_forked_inside_a_job_fails_it_instead_of_hanging() {
        assert!(crate::cpu::pool::fork::watch());
        let pool = Pool::with_cores(2);
        let before_fork = Rendezvous::of(2);
        let after_fork = Rendezvous::of(2);
        let child = Mutex::new(-1);
        let task = |index| {
            before_fork.meet()?;
            if index == 0 {
                let forked = fork();
                *child.lock().unwrap() = forked;
                if forked == 0 {
                    return Ok(());
                }
            }
            after_fork.meet()
        };
        let result = pool.run(2, 2, &task);
        let child = child.into_inner().unwrap();
        if child == 0 {
            exit_child(result.is_err_and(|error| error.message().contains("forked")));
        }
        result.unwrap();
        assert_child_passes(child);
    }
}
