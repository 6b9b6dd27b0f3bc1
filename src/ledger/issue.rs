//! Makes new tokens live, bound to the store's history.

use std::time::Duration;

use tokio::time::sleep;

use super::{Ledger, MAX_ROUNDS, Refusal, Space, Token};
use crate::store::{Action, Address, History, Millis, Op, Outcome, Precondition};

/// Over all rounds, this gives a Cluster's routes time to follow a slot that has moved.
const REROUTING_PAUSE: Duration = Duration::from_millis(50);

impl Ledger {
    /// Returns the new token and its expiry.
    pub async fn issue(
        &self,
        space: &Space<'_>,
        ttl_seconds: u32,
        max_live: u32,
    ) -> Result<(Token, Millis), Refusal> {
        let ttl = Millis::from(ttl_seconds) * 1000;
        for round in 0..MAX_ROUNDS {
            let (token, address) = self.mint(space);
            let issue = Action::Issue {
                ttl,
                at_least_until: 0,
                max_live,
            };
            let precondition = token
                .history()
                .map_or(Precondition::None, Precondition::History);
            let op = Op::new(address, issue).with(precondition);
            let reply = self.store.apply(op).await?;
            if let Outcome::Applied { pushed_out } = reply.outcome {
                self.metrics.tokens_pushed_out.inc_by(pushed_out);
                return Ok((token, reply.now + ttl));
            }
            // The store has another history than we knew. Its reply has told us the new one.
            if round > 0 {
                sleep(REROUTING_PAUSE).await;
            }
        }
        Err(Refusal::Overloaded)
    }

    /// Without a subject, a token's bytes pick its Cluster shard, and each shard has a history of its
    /// own. So this draws tokens until one lands on the shard that it names: one draw a shard, on average.
    fn mint(&self, space: &Space<'_>) -> (Token, Address) {
        let any_shard = Address {
            owner: rand::random(),
            token: None,
        };
        let mut token = Token::bound_to(self.binding(&any_shard));
        loop {
            let address = space.address_of(token);
            let wanted = self.binding(&address);
            if token.history() == wanted {
                return (token, address);
            }
            token = Token::bound_to(wanted);
        }
    }

    /// While the history is not known, any mark will do: the store turns it away, and shows the right one.
    fn binding(&self, address: &Address) -> Option<History> {
        self.binds_tokens
            .then(|| self.store.shard_of(address).history.unwrap_or_default())
    }
}
