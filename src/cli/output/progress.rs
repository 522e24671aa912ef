//! One line that shows how long work is going, if standard error is a terminal.

use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const ERASE_LINE: &str = "\r\x1b[K";
/// Quick work shows nothing.
const PERIOD: Duration = Duration::from_millis(200);
const BAR_CELLS: usize = 20;

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

pub(super) fn erase() {
    if IS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = stderr().write_all(ERASE_LINE.as_bytes());
    }
}

pub(in crate::cli) struct Progress {
    /// `None` if it is never shown.
    last: Option<Instant>,
}

impl Progress {
    pub(in crate::cli) fn new(is_wanted: bool) -> Self {
        let last = (is_wanted && stderr().is_terminal()).then(Instant::now);
        Self { last }
    }

    /// With a bar, if it is known how much is done and how much there is.
    pub(in crate::cli) fn show(&mut self, share: Option<(u64, u64)>, words: impl Fn() -> String) {
        let Some(last) = self.last.as_mut().filter(|last| last.elapsed() >= PERIOD) else {
            return;
        };
        *last = Instant::now();
        let bar = share.map(|(done, all)| {
            let share = (done as f64 / all.max(1) as f64).min(1.0);
            let filled = "=".repeat((share * BAR_CELLS as f64) as usize);
            format!("[{filled:BAR_CELLS$}] {:3.0}%  ", share * 100.0)
        });
        let line = format!("{ERASE_LINE}{}{}", bar.unwrap_or_default(), words());
        IS_SHOWN.store(true, Ordering::Relaxed);
        let _ = stderr().write_all(line.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase();
    }
}
