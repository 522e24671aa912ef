//! A progress line on standard error, if that is a terminal.

use std::io::{IsTerminal, stderr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The time between updates, and before the first one, so that quick commands show nothing.
const PERIOD: Duration = Duration::from_millis(200);

/// The bar on screen. It is global so that any message can erase it first.
fn visible_bar() -> MutexGuard<'static, Option<ProgressBar>> {
    static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn erase() {
    if let Some(bar) = visible_bar().take() {
        bar.finish_and_clear();
    }
}

fn new_bar(has_total: bool) -> ProgressBar {
    let template = match has_total {
        true => "[{bar:20}] {percent:>3}%  {msg}",
        false => "{msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    // indicatif's own target would draw nothing when TERM is unset.
    let target = ProgressDrawTarget::term_like(Box::new(Term::buffered_stderr()));
    ProgressBar::with_draw_target(None, target).with_style(style.progress_chars("= "))
}

pub(in crate::cli) struct Progress {
    /// `None` if the line is disabled.
    last_update: Option<Instant>,
}

impl Progress {
    pub(in crate::cli) fn new(is_enabled: bool) -> Self {
        let last_update = (is_enabled && stderr().is_terminal()).then(Instant::now);
        Self { last_update }
    }

    pub(in crate::cli) fn is_enabled(&self) -> bool {
        self.last_update.is_some()
    }

    /// `fraction` is the work done and the total. Without it, only the message is shown.
    pub(in crate::cli) fn show(
        &mut self,
        fraction: Option<(u64, u64)>,
        message: impl Fn() -> String,
    ) {
        let Some(last) = self
            .last_update
            .as_mut()
            .filter(|last| last.elapsed() >= PERIOD)
        else {
            return;
        };
        *last = Instant::now();
        let message = message();
        let mut bar = visible_bar();
        let bar = bar.get_or_insert_with(|| new_bar(fraction.is_some()));
        if let Some((done, total)) = fraction {
            bar.update(|state| {
                state.set_len(total.max(1));
                state.set_pos(done);
            });
        }
        bar.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase();
    }
}
