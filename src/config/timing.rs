//! Every interval in the cluster, as a fraction of `node.timeout.ms`.

use std::time::Duration;

use super::Settings;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) timeout: Duration,
}

impl Timing {
    /// Timeouts are counted in ticks, so that a node that was itself frozen does not time out its
    /// peers.
    pub(crate) const TICKS_PER_TIMEOUT: u32 = 8;

    pub(crate) fn of(settings: &Settings) -> Self {
        Self {
            timeout: settings.node_timeout,
        }
    }

    /// Also the time between heartbeats.
    pub(crate) fn tick(self) -> Duration {
        self.timeout / Self::TICKS_PER_TIMEOUT
    }

    /// The timeout for connecting, and for a response that needs no disk I/O.
    pub(crate) fn round_trip_max(self) -> Duration {
        self.timeout / 4
    }

    pub(crate) fn retry_pause(self) -> Duration {
        self.timeout / 40
    }

    /// How long voters that start together wait for the last of them.
    pub(crate) fn grace(self) -> Duration {
        self.timeout * 2
    }

    /// How long a node waits for the controller, or for another node with its id to time out.
    pub(crate) fn request_timeout(self) -> Duration {
        self.timeout * 5
    }
}
