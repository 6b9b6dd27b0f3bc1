//! One connection. It keeps no state between transactions, so PgBouncer's transaction mode works.
//! Every statement runs in a transaction with time limits, so that none can hold up the database's other users.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_postgres::{
    AsyncMessage, Client, Config, Row,
    error::{DbError, SqlState},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::pace::Pace;
use crate::store::StoreError;

/// Under PostgreSQL's default deadlock_timeout, so that in a deadlock it is we who give way.
const LOCK_TIMEOUT: Duration = Duration::from_millis(800);
/// How long the server bears with an instance that is frozen or cut off.
const SILENCE_MILLIS: u32 = 3000;

/// A commit waits for a missing standby for ever, even after its client has gone. So each says in a comment how long
/// it may wait, and any instance ends those that are over their time. A cancel request could not reach the
/// commit of an instance that has died, and it can crash PgBouncer.
/// A login may have set a role, which can neither see nor cancel the login's own sessions.
const END_STUCK_COMMITS: &str = r"DO $$ BEGIN
    SET LOCAL ROLE NONE;
    PERFORM pg_cancel_backend(pid) FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND usename = session_user AND query_start <= clock_timestamp()
        - substring(query FROM '^COMMIT /\* idemtoken waits (\d+ ms) \*/$')::interval;
END $$";

/// They need a few pages, and each is too small to be compressed.
const TRY_A_FEW_RECORDS: &str =
    "SET TRANSACTION READ WRITE; INSERT INTO idemtoken.ledger (id, expires_at, entry)
    SELECT uuid_send(gen_random_uuid()), 0, repeat('x', 1800)::bytea FROM generate_series(1, 16)";

pub type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub struct PgConnection {
    client: Client,
    begin: String,
    commit: String,
    was_warned: Arc<AtomicBool>,
    pace: Mutex<Pace>,
    _driver: AbortOnDropHandle<()>,
}

impl PgConnection {
    /// The server gives up on a statement after `timeout`.
    pub async fn open(
        config: &Config,
        tls: MakeRustlsConnect,
        timeout: Duration,
        is_read_only: bool,
    ) -> Result<Self, StoreError> {
        let (client, mut connection) = config.connect(tls).await?;
        let was_warned = Arc::new(AtomicBool::new(false));
        let warnings = was_warned.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if matches!(message, AsyncMessage::Notice(notice) if is_about_an_unconfirmed_commit(&notice))
                {
                    warnings.store(true, SeqCst);
                }
            }
        });
        Ok(Self {
            client,
            begin: begin(timeout, is_read_only),
            commit: format!("COMMIT /* idemtoken waits {} ms */", millis(timeout / 2)),
            was_warned,
            pace: Mutex::default(),
            _driver: AbortOnDropHandle::new(driver),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs one statement as a transaction, in one round trip.
    pub async fn commit(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        self.was_warned.store(false, SeqCst);
        let sent_at = Instant::now();
        // The client sends each of these when it is first polled, and they are polled in order.
        let ((begun, begun_after), rows, committed) = tokio::join!(
            biased;
            self.client.batch_execute(&self.begin).map(|begun| (begun, sent_at.elapsed())),
            self.client.query_typed(sql, parameters),
            self.client.batch_execute(&self.commit),
        );
        let rows = begun.and(rows)?;
        committed?;
        self.pace.lock().note(begun_after, sent_at.elapsed());
        // A commit whose wait for the standby is cancelled succeeds, with only a warning.
        if self.was_warned.load(SeqCst) {
            return Err(StoreError::Unavailable(
                "PostgreSQL's standby did not confirm a commit".into(),
            ));
        }
        Ok(rows)
    }

    pub fn pace(&self) -> Pace {
        *self.pace.lock()
    }

    /// It tells whether two connections lead to one server.
    pub async fn server_started_at(&self) -> Result<String, StoreError> {
        let select = "SELECT extract(epoch FROM pg_postmaster_start_time())::text";
        Ok(self.commit(select, &[]).await?[0].get(0))
    }

    /// Whether the server refuses a few records for lack of room. They are rolled back, so it changes nothing.
    pub async fn is_disk_full(&self) -> bool {
        let (_, inserted, _) = tokio::join!(
            biased;
            self.client.batch_execute(&self.begin),
            self.client.batch_execute(TRY_A_FEW_RECORDS),
            self.client.batch_execute("ROLLBACK"),
        );
        inserted.is_err_and(|error| error.code() == Some(&SqlState::DISK_FULL))
    }

    pub async fn end_stuck_commits(&self) -> Result<(), StoreError> {
        self.commit(END_STUCK_COMMITS, &[]).await.map(drop)
    }
}

/// The defaults of the database and the role may be anything, so each transaction sets what it relies on.
/// With only index scans left, a plan does not depend on how large the tables were when they were last analysed.
fn begin(timeout: Duration, is_read_only: bool) -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED {}; SET LOCAL statement_timeout = {}; SET LOCAL lock_timeout = {}; \
         SET LOCAL idle_in_transaction_session_timeout = {SILENCE_MILLIS}; SET LOCAL tcp_user_timeout = {SILENCE_MILLIS}; \
         SET LOCAL synchronous_commit = on; SET LOCAL client_min_messages = warning; \
         SET LOCAL standard_conforming_strings = on; SET LOCAL search_path = pg_catalog, pg_temp; \
         SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off",
        if is_read_only { "READ ONLY" } else { "" },
        millis(timeout),
        millis(LOCK_TIMEOUT.min(timeout / 2)),
    )
}

/// Zero would mean no limit.
fn millis(time: Duration) -> u128 {
    time.as_millis().clamp(1, i32::MAX as u128)
}

/// The warning has no code of its own, and its text is in the server's language.
fn is_about_an_unconfirmed_commit(notice: &DbError) -> bool {
    notice.routine() == Some("SyncRepWaitForLSN")
}
