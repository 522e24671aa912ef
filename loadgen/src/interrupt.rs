//! The first SIGHUP, SIGINT or SIGTERM ends a run and lets it clean up; a second one kills.
//! SIGUSR1 ends only the load, and the run goes on to its check.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use crate::error::{Error, Result};

pub struct Interrupt {
    stop: Arc<AtomicBool>,
    finish: Arc<AtomicBool>,
}

impl Interrupt {
    pub fn watch() -> Result<Self> {
        let stop = Arc::<AtomicBool>::default();
        // Under `nohup` it is ignored, and must stay so.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|it| u64::from_str_radix(it.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let hang_up = ignored
            .is_some_and(|mask| mask & 1 << (SIGHUP - 1) == 0)
            .then_some(SIGHUP);
        for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&stop)))
                .map_err(Error::EventLoop)?;
        }
        let finish = Arc::<AtomicBool>::default();
        signal_hook::flag::register(SIGUSR1, Arc::clone(&finish)).map_err(Error::EventLoop)?;
        Ok(Self { stop, finish })
    }

    pub fn take_finish(&self) -> bool {
        self.finish.swap(false, Ordering::Relaxed)
    }

    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        match self.stop.load(Ordering::Relaxed) {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }
}
