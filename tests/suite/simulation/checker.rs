//! The guarantees of one token or key, judged only by what its callers were told.

use idemtoken::store::Millis;

/// An attempt that was told to do the work, and has not said that it left no effect.
pub struct Holder {
    pub attempt: String,
    /// On the store's clock, since replies can overtake each other.
    pub granted_at: Millis,
    pub is_takeover: bool,
    /// False where docs/guarantees.md promises nothing.
    pub is_covered: bool,
}

#[derive(Default)]
pub struct Checker {
    holders: Vec<Holder>,
    released: Vec<String>,
    is_cancelled: bool,
}

pub type Broken = &'static str;

impl Checker {
    pub fn granted(&mut self, new: Holder) -> Result<(), Broken> {
        if self.holds(&new.attempt) || self.released.contains(&new.attempt) {
            return Ok(());
        }
        let is_second_unmarked = |second: &Holder, first: &Holder| {
            let is_later = second.granted_at > first.granted_at
                || second.granted_at == first.granted_at && first.is_covered && !first.is_takeover;
            is_later && second.is_covered && !second.is_takeover
        };
        let mut others = self.holders.iter();
        if others.any(|other| is_second_unmarked(&new, other) || is_second_unmarked(other, &new)) {
            return Err("a second grant was not marked");
        }
        if self.is_cancelled && new.is_covered && !new.is_takeover {
            return Err("a grant after a cancel was not marked");
        }
        self.holders.push(new);
        Ok(())
    }

    /// From here on the attempt does no work, whatever becomes of its release.
    pub fn releasing(&mut self, attempt: &str) {
        self.holders.retain(|holder| holder.attempt != attempt);
        self.released.push(attempt.into());
    }

    pub fn cancelled(&mut self, sent_at: Millis, is_covered: bool) -> Result<(), Broken> {
        if !is_covered {
            return Ok(());
        }
        self.is_cancelled = true;
        match self
            .holders
            .iter()
            .any(|holder| holder.granted_at < sent_at)
        {
            true => Err("a cancel got 200 for work that ran"),
            false => Ok(()),
        }
    }

    fn holds(&self, attempt: &str) -> bool {
        self.holders.iter().any(|holder| holder.attempt == attempt)
    }
}
