//! The worker's connections, each with at most one batch in flight. Some poolers hand a session to another client
//! at the first COMMIT, even if a second transaction is already on its way.
//!
//! There is one connection, until a busy instance finds that it waits for the network. Beside a server that is near,
//! more would only make the batches smaller, and each transaction costs as much as several ops.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::{connection::PgConnection, database::Database};
use crate::store::StoreError;

const MOST_CONNECTIONS: usize = 4;
/// A pool is busy once its batches have spent this long on the network between two inspections.
const BUSY_TIME: Duration = Duration::from_millis(100);
/// The service's own upkeep sends fewer batches than this, which never make a pool busy.
const BUSY_BATCHES: u32 = 16;
/// A pool goes back to one connection when it has not been busy for this long.
const QUIET: Duration = Duration::from_secs(5);

/// Whether half of each limit on connections is still free, for the application and for the other instances.
const HAS_SPARE_CONNECTIONS: &str = "
    WITH used AS (SELECT datname, usename FROM pg_stat_activity WHERE datid IS NOT NULL)
    SELECT bool_and(2 * taken <= most) FROM (
        SELECT current_setting('max_connections')::integer, (SELECT count(*) FROM used)
        UNION ALL SELECT rolconnlimit, (SELECT count(*) FROM used WHERE usename = rolname)
            FROM pg_roles WHERE rolname = session_user
        UNION ALL SELECT datconnlimit, (SELECT count(*) FROM used WHERE used.datname = own.datname)
            FROM pg_database own WHERE datname = current_database()
    ) limits (most, taken) WHERE most >= 0";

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
    /// They take turns, so that none goes stale unseen.
    idle: VecDeque<PgConnection>,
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
                idle: [first].into(),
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
        let idle = self.state.lock().idle.pop_front();
        idle.expect("no more batches are in flight than there are connections")
    }

    pub fn put_back_after_batch(&self, connection: PgConnection) {
        let (pace, mut state) = (connection.pace(), self.state.lock());
        state.idle.push_back(connection);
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
            (state.idle, state.size) = (VecDeque::new(), 1);
        }
        state.idle.push_back(connection);
        state.batches_since_inspection = 0;
    }

    /// Batches go on meanwhile, and go on without it if the server has no room for it.
    fn open_another(&self) -> AbortOnDropHandle<()> {
        let (database, state) = (self.database.clone(), self.state.clone());
        let inspected = self.server.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            match connect_to(&inspected, &database).await {
                Ok(Some(connection)) => {
                    let mut state = state.lock();
                    state.idle.push_back(connection);
                    state.size += 1;
                }
                Ok(None) => debug!("going on without another connection to PostgreSQL"),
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

/// None if it leads to another server, or if that has no connection to spare.
async fn connect_to(
    inspected: &str,
    database: &Database,
) -> Result<Option<PgConnection>, StoreError> {
    let (connection, server) = connect(database).await?;
    if server != inspected {
        warn!(
            "store.url now leads to another PostgreSQL than the one in use; if that one was replaced, stop it or \
             restart this instance"
        );
        return Ok(None);
    }
    let is_spare: bool = connection.commit(HAS_SPARE_CONNECTIONS, &[]).await?[0].get(0);
    Ok(is_spare.then_some(connection))
}
