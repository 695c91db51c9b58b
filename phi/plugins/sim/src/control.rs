//! Settings that make the devices awkward, and counters that show what a host did.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, Mutex};

use crate::lock;

/// Written as a list such as `delay=200,seed=7,poison`, in `OARLOCK_SIM` or to [`sim_configure`].
#[derive(Clone, Default)]
pub struct Settings {
    /// The most microseconds that a stream sleeps before a piece of work.
    pub delay: u64,
    pub seed: u64,
    /// Whether new and freed memory is filled with NaNs.
    pub poison: bool,
    /// Whether a stream does nothing until something waits for it. That turns every missing wait from a
    /// race into a certainty.
    pub lazy: bool,
    /// The bytes of each device.
    pub memory: Option<usize>,
    /// The kernel, or the kind of copy, that fails.
    pub fail: Option<String>,
    /// Whether it fails only the first time.
    pub once: bool,
}

static SETTINGS: LazyLock<Mutex<Settings>> = LazyLock::new(|| {
    let text = std::env::var("OARLOCK_SIM").unwrap_or_default();
    Mutex::new(parse(&text).unwrap_or_else(|| {
        eprintln!("sim: OARLOCK_SIM is not a list of settings, and is ignored: {text}");
        Settings::default()
    }))
});
static COUNTERS: Mutex<BTreeMap<&str, i64>> = Mutex::new(BTreeMap::new());

fn parse(text: &str) -> Option<Settings> {
    let mut settings = Settings::default();
    for setting in text.split_terminator(',') {
        match setting.split_once('=').unwrap_or((setting, "")) {
            ("delay", value) => settings.delay = value.parse().ok()?,
            ("seed", value) => settings.seed = value.parse().ok()?,
            ("memory", value) => settings.memory = Some(value.parse().ok()?),
            ("fail", value) => settings.fail = Some(value.to_owned()),
            ("poison", "") => settings.poison = true,
            ("lazy", "") => settings.lazy = true,
            ("once", "") => settings.once = true,
            _ => return None,
        }
    }
    Some(settings)
}

pub fn settings() -> Settings {
    lock(&SETTINGS).clone()
}

/// Counts a piece of work, and tells whether it is to fail.
pub fn is_doomed(work: &'static str) -> bool {
    count(work, 1);
    let mut settings = lock(&SETTINGS);
    let is_named = settings.fail.as_deref() == Some(work);
    if is_named && settings.once {
        settings.fail = None;
    }
    is_named
}

pub fn count(counter: &'static str, change: i64) {
    *lock(&COUNTERS).entry(counter).or_default() += change;
}

/// Replaces all the settings, and tells whether the text was valid.
///
/// # Safety
/// `text` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sim_configure(text: *const c_char) -> bool {
    // SAFETY: the caller vouches for it.
    parse(&unsafe { CStr::from_ptr(text) }.to_string_lossy())
        .map(|settings| *lock(&SETTINGS) = settings)
        .is_some()
}

/// How many `bytes`, `streams` or `events` exist, or how often a kernel, `h2d`, `d2h`, `d2d`, `p2p`,
/// `record` or `allocate` has been asked for.
///
/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sim_counter(name: *const c_char) -> i64 {
    // SAFETY: the caller vouches for it.
    lock(&COUNTERS).get(&*unsafe { CStr::from_ptr(name) }.to_string_lossy()).copied().unwrap_or(0)
}
