//! Finds the primaries of a Sentinel group or a Cluster, and counts the votes for each.

mod view;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use deadpool_redis::redis::aio::MultiplexedConnection;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};

use self::view::{Shards, View, ask_cluster, ask_sentinel};
use crate::store::{
    Millis, StoreError,
    redis::{
        dialer::Dialer,
        failure::Failure,
        url::{Endpoint, Topology},
    },
};

/// A former primary goes on confirming writes for a while. So a primary shows its metadata only while a majority has
/// named it within this time. Any two majorities share a voter. So once the new primary has been used, the former one
/// is done within this time, and the new one's moment starts [`OVERLAP`] ahead.
pub const MAJORITY_LASTS: Duration = Duration::from_secs(2);
/// A second longer, for clocks that differ.
pub const OVERLAP: Millis = MAJORITY_LASTS.as_millis() as Millis + 1000;

/// From one question to the next, so that a source that has stalled is asked again at once.
const QUESTION_INTERVAL: Duration = Duration::from_millis(500);
const VIEW_TIMEOUT: Duration = Duration::from_secs(1);

const CLUSTER_SILENT: &str = "no majority of the Cluster's primaries has just named this Redis as a primary, so \
    there may be two; most of them must answer";
const SENTINELS_SILENT: &str = "no majority of the Sentinels has just named this Redis as the primary, so there may \
    be two; most of them must answer";
const SENTINELS_UNLISTED: &str = "no majority of the Sentinels has just named this Redis as the primary, because they \
    know of more Sentinels than store.url has; it must list every Sentinel, and if some have been replaced, run \
    SENTINEL RESET on each, 30 seconds apart";
const SENTINELS_REPLACED: &str = "no majority of the Sentinels has just named this Redis as the primary, because they \
    still count peers that are gone, which also keeps them from a failover; run SENTINEL RESET on each, 30 seconds apart";

#[derive(Default)]
pub struct Layout {
    pub shards: Shards,
    /// When a majority last named each primary.
    pub named_at: HashMap<Endpoint, Instant>,
    pub sentinels_replicas: u64,
    /// The likely cause, and the cure, if a primary has no majority.
    pub why_no_majority: &'static str,
}

pub struct Discovery {
    topology: Topology,
    dialer: Dialer,
    seeds: Vec<Endpoint>,
    /// Each source that is being asked, with its last answer.
    sources: BTreeMap<Endpoint, Option<Report>>,
    /// One for each source, so that a frozen one holds up no other.
    questions: FuturesUnordered<BoxFuture<'static, (Source, Report)>>,
}

struct Source {
    endpoint: Endpoint,
    connection: Option<MultiplexedConnection>,
}

struct Report {
    /// The answer is no older than this, however late it arrives.
    asked_at: Instant,
    view: Result<View, Failure>,
}

/// Which answer to believe, from the worst to the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    NoAnswer,
    /// It says what the operator must change.
    Refusal,
    View {
        epoch: u64,
    },
}

impl Discovery {
    pub fn new(topology: Topology, seeds: Vec<Endpoint>, dialer: Dialer) -> Self {
        let mut discovery = Self {
            topology,
            dialer,
            seeds: seeds.clone(),
            sources: BTreeMap::new(),
            questions: FuturesUnordered::new(),
        };
        discovery.add_sources(seeds);
        discovery
    }

    /// Returns once each source has answered or failed.
    pub async fn first_layout(&mut self) -> Result<Layout, StoreError> {
        loop {
            let layout = self.next_layout().await;
            if self.sources.values().all(Option::is_some) {
                return layout;
            }
        }
    }

    /// Returns as soon as any one source has answered or failed.
    pub async fn next_layout(&mut self) -> Result<Layout, StoreError> {
        let (source, answer) = self
            .questions
            .next()
            .await
            .expect("the seeds are always being asked");
        let pause = QUESTION_INTERVAL.saturating_sub(answer.asked_at.elapsed());
        self.sources.insert(source.endpoint.clone(), Some(answer));
        let newest = self.newest_view();
        let layout = newest.clone().map(|view| self.layout(view));
        let wanted = newest.ok().map(|view| self.wanted_sources(view));

        if wanted
            .as_ref()
            .is_none_or(|wanted| wanted.contains(&source.endpoint))
        {
            self.ask(source, pause);
        } else {
            self.sources.remove(&source.endpoint);
        }
        self.add_sources(wanted.unwrap_or_default());
        layout
    }

    fn newest_view(&self) -> Result<&View, StoreError> {
        let views = self.sources.values().flatten().map(|answer| &answer.view);
        let best = views.max_by_key(|view| match view {
            Ok(view) => Worth::View { epoch: view.epoch },
            Err(Failure::Final(_)) => Worth::Refusal,
            Err(_) => Worth::NoAnswer,
        });
        let best = best.expect("one source has just answered");
        best.as_ref().map_err(|failure| failure.clone().into())
    }

    fn layout(&self, view: &View) -> Layout {
        let voters = self.voters(view);
        let listed = BTreeSet::from_iter(voters.iter().map(|voter| self.id_of(voter))).len();
        // A Sentinel that the URL leaves out still has a vote.
        let majority = listed.max(view.sentinels) / 2 + 1;
        let named_at = primaries(view).into_iter().filter_map(|primary| {
            // One Sentinel can be in the URL under two names, and has one vote.
            let votes = voters.iter().filter_map(|voter| self.vote(voter, &primary));
            let mut votes: Vec<_> = votes.collect::<HashMap<_, _>>().into_values().collect();
            votes.sort();
            Some((primary, votes.into_iter().nth_back(majority - 1)?))
        });
        Layout {
            shards: view.shards.clone(),
            named_at: named_at.collect(),
            sentinels_replicas: view.sentinels_replicas,
            why_no_majority: match view.sentinels.saturating_sub(listed) {
                _ if self.topology == Topology::Cluster => CLUSTER_SILENT,
                0 => SENTINELS_SILENT,
                unlisted if unlisted <= view.sentinels_down => SENTINELS_REPLACED,
                _ => SENTINELS_UNLISTED,
            },
        }
    }

    fn voters(&self, view: &View) -> BTreeSet<Endpoint> {
        match self.topology {
            Topology::Cluster => primaries(view),
            _ => self.seeds.iter().cloned().collect(),
        }
    }

    /// Who the voter is and when it was last asked, if it then named this primary.
    fn vote(&self, voter: &Endpoint, primary: &Endpoint) -> Option<(String, Instant)> {
        let answer = self.sources.get(voter)?.as_ref()?;
        let view = answer.view.as_ref().ok()?;
        let names_it = view.shards.iter().any(|(_, named)| named == primary);
        names_it.then(|| (self.id_of(voter), answer.asked_at))
    }

    /// Its address has to do for one that does not say who it is.
    fn id_of(&self, source: &Endpoint) -> String {
        let answer = self.sources.get(source).and_then(Option::as_ref);
        let id = answer.and_then(|answer| answer.view.as_ref().ok()?.sentinel_id.clone());
        id.unwrap_or_else(|| source.to_string())
    }

    fn wanted_sources(&self, view: &View) -> Vec<Endpoint> {
        let voters = Vec::from_iter(self.voters(view));
        [&self.seeds[..], &voters, &view.nodes].concat()
    }

    fn add_sources(&mut self, endpoints: Vec<Endpoint>) {
        for endpoint in endpoints {
            if !self.sources.contains_key(&endpoint) {
                self.sources.insert(endpoint.clone(), None);
                self.ask(
                    Source {
                        endpoint,
                        connection: None,
                    },
                    Duration::ZERO,
                );
            }
        }
    }

    fn ask(&mut self, mut source: Source, pause: Duration) {
        let (topology, dialer) = (self.topology.clone(), self.dialer.clone());
        let question = async move {
            sleep(pause).await;
            let asked_at = Instant::now();
            let view = timeout(VIEW_TIMEOUT, source.view(&topology, &dialer)).await;
            let view = view.unwrap_or_else(|_| Err(Failure::silent()));
            let view = match view {
                Err(failure) => Err(dialer.diagnose(&source.endpoint, failure).await),
                view => view,
            };
            (source, Report { asked_at, view })
        };
        self.questions.push(question.boxed());
    }
}

impl Source {
    /// The connection is kept only after a success.
    async fn view(&mut self, topology: &Topology, dialer: &Dialer) -> Result<View, Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => dialer.connect(&self.endpoint).await?,
        };
        let view = match topology {
            Topology::Sentinel { master } => ask_sentinel(&mut connection, master).await?,
            _ => ask_cluster(&mut connection, &self.endpoint).await?,
        };
        self.connection = Some(connection);
        Ok(view)
    }
}

fn primaries(view: &View) -> BTreeSet<Endpoint> {
    view.shards
        .iter()
        .map(|(_, primary)| primary.clone())
        .collect()
}
