//! The worker's connections, each with at most one batch in flight. Some poolers hand a session to another client
//! at the first COMMIT, even if a second transaction is already on its way.
//!
//! There is one connection, until a busy instance finds that it waits for the network. Beside a server that is near,
//! more would only make the batches smaller, and each transaction costs as much as several ops.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::{connection::PgConnection, database::Database};
use crate::store::StoreError;

const MOST_CONNECTIONS: usize = 4;
/// It is busy once its batches have spent this long on the network between two inspections.
const BUSY_TIME: Duration = Duration::from_millis(100);
/// And once they are more than the service's own upkeep sends.
const BUSY_BATCHES: u32 = 16;
/// It goes back to one connection when it has not been busy for this long.
const QUIET: Duration = Duration::from_secs(5);

/// A failure of one connection ends them all, so none is left over that leads to a former primary.
pub struct Pool {
    /// Tells one pool from the next. It is never zero.
    pub id: u64,
    database: Arc<Database>,
    /// What was inspected is true only of this server.
    server: String,
    state: Arc<Mutex<State>>,
    /// One for each further connection that was tried since it was last quiet.
    openings: Mutex<Vec<AbortOnDropHandle<()>>>,
}

struct State {
    idle: Vec<PgConnection>,
    /// With those that are in use.
    size: usize,
    batches_since_inspection: u32,
    busy_at: Option<Instant>,
}

impl Pool {
    pub async fn open(database: Arc<Database>) -> Result<Self, StoreError> {
        let (first, server) = connect(&database).await?;
        Ok(Self {
            id: rand::random_range(1..=u64::MAX),
            database,
            server,
            state: Arc::new(Mutex::new(State {
                idle: vec![first],
                size: 1,
                batches_since_inspection: 0,
                busy_at: None,
            })),
            openings: Mutex::default(),
        })
    }

    pub fn size(&self) -> usize {
        self.state.lock().size
    }

    pub fn take(&self) -> PgConnection {
        let idle = self.state.lock().idle.pop();
        idle.expect("no more batches are in flight than there are connections")
    }

    pub fn put_back_after_batch(&self, connection: PgConnection) {
        let (pace, mut state) = (connection.pace(), self.state.lock());
        state.idle.push(connection);
        state.batches_since_inspection += 1;
        let batches = state.batches_since_inspection;
        let is_busy = batches >= BUSY_BATCHES && pace.round_trip * batches >= BUSY_TIME;
        if !is_busy || self.database.settings.needs_ops_in_order() {
            return;
        }
        state.busy_at = Some(Instant::now());
        let more = pace.transactions_in_a_round_trip();
        let mut openings = self.openings.lock();
        while openings.len() < more.min(MOST_CONNECTIONS - 1) {
            openings.push(self.open_another());
        }
    }

    pub fn put_back_after_inspection(&self, connection: PgConnection) {
        let mut state = self.state.lock();
        if state.busy_at.take_if(|at| at.elapsed() > QUIET).is_some() {
            self.openings.lock().clear();
            (state.idle, state.size) = (Vec::new(), 1);
        }
        state.idle.push(connection);
        state.batches_since_inspection = 0;
    }

    /// Batches go on meanwhile, and go on without it if the server has no room for it.
    fn open_another(&self) -> AbortOnDropHandle<()> {
        let (database, state) = (self.database.clone(), self.state.clone());
        let inspected = self.server.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            match connect(&database).await {
                Ok((connection, server)) if server == inspected => {
                    let mut state = state.lock();
                    state.idle.push(connection);
                    state.size += 1;
                }
                Ok(_) => debug!("another connection led to another PostgreSQL, and was closed"),
                Err(error) => debug!(%error, "cannot open another connection to PostgreSQL"),
            }
        }))
    }
}

async fn connect(database: &Database) -> Result<(PgConnection, String), StoreError> {
    let connection = database.dialer.connect(database.settings.timeout).await?;
    let server = connection.server_started_at().await?;
    Ok((connection, server))
}
