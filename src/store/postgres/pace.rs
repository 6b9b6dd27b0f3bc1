//! How much of a transaction's time is the network's, and how much the server's.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Pace {
    /// The shortest so far, since the longer ones were held up at one end.
    pub round_trip: Duration,
    /// A moving average, with the commit.
    in_server: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            round_trip: Duration::MAX,
            in_server: Duration::ZERO,
        }
    }
}

impl Pace {
    /// Takes the times at which BEGIN and COMMIT were answered, counted from when both were sent.
    pub fn note(&mut self, begun: Duration, committed: Duration) {
        self.round_trip = self.round_trip.min(begun);
        let in_server = committed.saturating_sub(begun);
        self.in_server = match self.in_server.is_zero() {
            true => in_server,
            false => (self.in_server * 7 + in_server) / 8,
        };
    }

    /// How many other transactions the server could run while one is on the network.
    pub fn transactions_in_a_round_trip(&self) -> usize {
        self.round_trip.div_duration_f64(self.in_server).round() as usize
    }
}
