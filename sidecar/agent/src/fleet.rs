//! Gives each request a slot at an agent that has the capability, or a place in a queue until one
//! is free.
//!
//! Slots are leases in the state, so that replicas share each agent's cap. Health and queues are
//! each replica's own.

mod config;
mod consul;
mod member;
mod queue;
mod roster;
mod slot;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use signalbox_core::route::Grants;
use signalbox_protocol::callout::Caller;
use signalbox_protocol::policy::Policy;
use signalbox_protocol::refusal::{Cause, Refusal};
use signalbox_protocol::report::{Lease, Release};
use signalbox_protocol::understand::Priority;
use signalbox_state::State;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

pub use self::config::{AgentSpec, AgentsConfig};
use self::member::Member;
use self::queue::Queue;
use self::roster::Sources;
pub use self::slot::Slot;
use crate::metrics;

/// A slot that its holder has not renewed for this long is free again. Holders renew each second.
const LEASE: Duration = Duration::from_secs(5);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// How often a queue looks for slots that came free unannounced: on another replica, or by expiry.
const RETRY_EVERY: Duration = Duration::from_millis(25);

fn slots_key(agent: &str) -> String {
    format!("agent-slots:{agent}")
}

/// What a request needs of an agent.
#[derive(Debug, Clone)]
pub struct Need {
    capability: String,
    /// The upstreams of the request's bundle that its tenant may use.
    upstreams: BTreeSet<String>,
    /// A knowledge base, and the version that the request's passages are from.
    pub knowledge: Option<(String, String)>,
    /// Agents that have failed this request.
    pub except: Vec<String>,
}

impl Need {
    /// Any agent with `capability` to which `caller`'s text may go.
    pub fn new(capability: &str, policy: &Policy, caller: &Caller) -> Self {
        let grants = Grants::of(policy, caller.tenant.as_deref());
        let granted = policy.upstreams.iter().filter(|it| {
            grants
                .as_ref()
                .is_ok_and(|grants| grants.upstream(&it.name).is_ok())
        });
        let upstreams = granted.map(|upstream| upstream.name.clone()).collect();
        Self {
            capability: capability.to_owned(),
            upstreams,
            knowledge: None,
            except: Vec::new(),
        }
    }

    fn admits(&self, member: &Member) -> bool {
        let is_on = |(base, version): &(String, String)| {
            member
                .spec
                .knowledge
                .get(base)
                .is_none_or(|own| own == version)
        };
        member.spec.capabilities.contains(&self.capability)
            && self.upstreams.contains(&member.upstream)
            && self.knowledge.as_ref().is_none_or(is_on)
            && !self.except.contains(&member.name)
    }

    /// The agents that may serve it now. Those whose last answers were errors count only when there
    /// are no others.
    fn candidates<'m>(&self, members: &'m [Member]) -> Vec<&'m Member> {
        let up = members
            .iter()
            .filter(|member| self.admits(member) && !member.is_down());
        let (resting, healthy): (Vec<_>, Vec<_>) = up.partition(|member| member.is_resting());
        if healthy.is_empty() { resting } else { healthy }
    }
}

struct Waiter {
    lease: u64,
    need: Arc<Need>,
    slot: oneshot::Sender<Slot>,
}

/// The requests that wait for one capability.
#[derive(Default)]
struct Line {
    queue: Queue<Waiter>,
    last_served: Option<Instant>,
}

/// The agents, their slots, and the requests that wait for one.
pub struct Fleet {
    state: State,
    /// While Redis is down, each replica keeps to the caps alone.
    slots: State,
    sources: Mutex<Sources>,
    reading: tokio::sync::Mutex<()>,
    members: ArcSwap<Vec<Member>>,
    lines: Mutex<BTreeMap<String, Line>>,
    /// The slots that this process holds, and so must renew.
    held: Mutex<HashMap<u64, String>>,
    changed: Arc<Notify>,
}

impl Fleet {
    /// A fleet with no agents yet. Its background work ends with it.
    pub fn new(state: State) -> Result<Arc<Self>, reqwest::Error> {
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let (sources, reading, members, lines, held, changed) = Default::default();
        let fleet = Arc::new(Self {
            slots: state.or_local(),
            state,
            sources,
            reading,
            members,
            lines,
            held,
            changed,
        });
        let weak = || Arc::downgrade(&fleet);
        tokio::spawn(dispatch(weak(), Arc::clone(&fleet.changed)));
        tokio::spawn(keep_up(weak()));
        tokio::spawn(follow_consul(weak(), client));
        Ok(fleet)
    }

    fn members(&self) -> Arc<Vec<Member>> {
        self.members.load_full()
    }

    /// Whether any agent that is up meets `need`, be it full or not.
    pub fn offers(&self, need: &Need) -> bool {
        !need.candidates(&self.members()).is_empty()
    }

    /// The version of the knowledge base `base` to search: `current`, unless no agent has moved to
    /// it yet.
    pub fn version_for(&self, need: &Need, base: &str, current: &str) -> String {
        let members = self.members();
        let mut agents_on = BTreeMap::<&str, usize>::new();
        for member in need.candidates(&members) {
            *agents_on
                .entry(
                    member
                        .spec
                        .knowledge
                        .get(base)
                        .map_or(current, String::as_str),
                )
                .or_default() += 1;
        }
        let best = agents_on
            .into_iter()
            .max_by_key(|&(version, agents)| (version == current, agents));
        best.map_or(current, |(version, _)| version).to_owned()
    }

    /// The agent that a request would most likely get, without taking a slot.
    pub fn preview(
        &self,
        need: &Need,
        policy: &Policy,
    ) -> Result<signalbox_protocol::callout::Assignment, Refusal> {
        let members = self.members();
        let best = need
            .candidates(&members)
            .into_iter()
            .max_by(|a, b| a.weight().total_cmp(&b.weight()));
        slot::Choice::of(best.ok_or_else(|| no_agent(need))?).assignment(policy)
    }

    /// A slot under the name `lease`, after a bounded wait.
    pub async fn acquire(
        self: &Arc<Self>,
        need: Need,
        priority: Priority,
        lease: u64,
    ) -> Result<Slot, Refusal> {
        let (need, started, members) = (Arc::new(need), Instant::now(), self.members());
        if !members.iter().any(|member| need.admits(member)) {
            return Err(no_agent(&need));
        }
        let nobody_waits = self.lines.lock().is_empty();
        let at_once = if nobody_waits {
            self.take(&need, &members, lease, &mut BTreeSet::new())
                .await
        } else {
            None
        };
        let slot = match at_once {
            Some(slot) => Some(slot),
            None => self.wait(&need, priority, lease).await,
        };
        let labels = [need.capability.as_str(), priority.as_str()];
        match slot {
            Some(_) => metrics::WAIT
                .with_label_values(&labels)
                .observe(started.elapsed().as_secs_f64()),
            None => metrics::SHED.with_label_values(&labels).inc(),
        }
        let message = || {
            format!(
                "every agent with the capability `{}` is busy or down",
                need.capability
            )
        };
        slot.ok_or_else(|| Refusal::new(Cause::Unavailable, message()))
    }

    async fn wait(&self, need: &Arc<Need>, priority: Priority, lease: u64) -> Option<Slot> {
        struct Place<'f>(&'f Fleet, u64);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                self.0.leave_queue(self.1, false);
            }
        }
        let limits = self.sources.lock().config.queue.clone();
        let (slot, granted) = oneshot::channel();
        let (waiter, _place) = (
            Waiter {
                lease,
                need: Arc::clone(need),
                slot,
            },
            Place(self, lease),
        );
        // Dropping the waiter that is shed tells it so.
        self.lines
            .lock()
            .entry(need.capability.clone())
            .or_default()
            .queue
            .push(priority, waiter, limits.max_waiting as usize);
        self.changed.notify_one();
        timeout(Duration::from_millis(limits.max_wait_ms), granted)
            .await
            .ok()?
            .ok()
    }

    fn leave_queue(&self, lease: u64, is_served: bool) -> Option<Waiter> {
        let mut lines = self.lines.lock();
        let waiter = lines.values_mut().find_map(|line| {
            let waiter = line.queue.take(|waiter| waiter.lease == lease, is_served)?;
            line.last_served = is_served.then(Instant::now).or(line.last_served);
            Some(waiter)
        });
        lines.retain(|_, line| line.queue.len() > 0);
        waiter
    }

    /// Tries the candidates in a weighted random order, and adds those that have no room to `full`.
    async fn take(
        self: &Arc<Self>,
        need: &Need,
        members: &[Member],
        lease: u64,
        full: &mut BTreeSet<String>,
    ) -> Option<Slot> {
        let open = need
            .candidates(members)
            .into_iter()
            .filter(|member| !full.contains(&member.name));
        let mut drawn: Vec<_> = open
            .map(|member| (-fastrand::f64().ln() / member.weight(), member))
            .collect();
        drawn.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, member) in drawn {
            let (key, cap) = (slots_key(&member.name), member.spec.max_concurrent as usize);
            if self
                .slots
                .set_field(&key, &lease.to_string(), b"", LEASE, cap)
                .await
                .unwrap_or(false)
            {
                return Some(Slot::new(self, member, lease));
            }
            full.insert(member.name.clone());
        }
        None
    }

    /// Gives out every free slot. Capabilities that share an agent take turns.
    async fn serve_queues(self: &Arc<Self>) {
        let (members, mut full) = (self.members(), BTreeSet::new());
        while let Some((lease, need)) = self.next_in_line(&members, &full) {
            if let Some(slot) = self.take(&need, &members, lease, &mut full).await
                && let Some(waiter) = self.leave_queue(lease, true)
            {
                // A slot that nobody receives is released as it is dropped.
                let _ = waiter.slot.send(slot);
            }
        }
    }

    fn next_in_line(
        &self,
        members: &[Member],
        full: &BTreeSet<String>,
    ) -> Option<(u64, Arc<Need>)> {
        let has_chance = |waiter: &&Waiter| {
            let is_open = |member: &Member| !full.contains(&member.name);
            members
                .iter()
                .any(|it| is_open(it) && waiter.need.admits(it))
                && waiter.need.candidates(members).into_iter().any(is_open)
        };
        let lines = self.lines.lock();
        let firsts = lines
            .values()
            .filter_map(|line| Some((line.last_served, line.queue.in_turn().find(has_chance)?)));
        firsts
            .min_by_key(|(last_served, _)| *last_served)
            .map(|(_, waiter)| (waiter.lease, Arc::clone(&waiter.need)))
    }

    /// Takes back slots, and learns how their agents did.
    pub async fn release(&self, releases: Vec<Release>) {
        let members = self.members();
        // Health comes first, so that no slot of a dead agent is given out again.
        for Release { lease, service } in &releases {
            members
                .iter()
                .filter(|it| lease.agent.as_ref() == Some(&it.name))
                .for_each(|it| it.observe(*service));
        }
        for Release {
            lease: Lease { id, agent },
            ..
        } in releases
        {
            let agents = match agent {
                Some(agent) => vec![agent],
                None if self.leave_queue(id, false).is_some() => Vec::new(),
                // The client left while the answer that named its agent was on the way.
                None => members.iter().map(|member| member.name.clone()).collect(),
            };
            for agent in agents {
                // A slot that cannot be deleted expires.
                let _ = self
                    .slots
                    .delete_field(&slots_key(&agent), &id.to_string())
                    .await;
            }
            self.changed.notify_one();
        }
    }

    /// Keeps slots from expiring. With a cap of 0, a renewal that its release has overtaken makes
    /// no new one.
    pub async fn renew(&self, leases: Vec<Lease>) {
        let renewals = leases
            .into_iter()
            .filter_map(|Lease { id, agent }| Some((slots_key(&agent?), id.to_string())));
        let renew = async |(key, id): (String, String)| {
            drop(self.slots.set_field(&key, &id, b"", LEASE, 0).await)
        };
        futures::future::join_all(renewals.map(renew).collect::<Vec<_>>()).await;
    }
}

fn no_agent(need: &Need) -> Refusal {
    let version = need
        .knowledge
        .as_ref()
        .map(|(base, version)| format!(" and is on version {version} of `{base}`"));
    let (capability, version) = (&need.capability, version.unwrap_or_default());
    Refusal::new(
        Cause::Unavailable,
        format!("no agent that this caller may use has the capability `{capability}`{version}"),
    )
}

async fn dispatch(fleet: Weak<Fleet>, changed: Arc<Notify>) {
    while let Some(fleet) = fleet.upgrade() {
        fleet.serve_queues().await;
        let patience = if fleet.lines.lock().is_empty() {
            UPKEEP_EVERY
        } else {
            RETRY_EVERY
        };
        drop(fleet);
        let _ = timeout(patience, changed.notified()).await;
    }
}

async fn keep_up(fleet: Weak<Fleet>) {
    while let Some(fleet) = fleet.upgrade() {
        let held = fleet
            .held
            .lock()
            .iter()
            .map(|(id, agent)| Lease {
                id: *id,
                agent: Some(agent.clone()),
            })
            .collect();
        fleet.renew(held).await;
        fleet.read_registrations().await;
        drop(fleet);
        sleep(UPKEEP_EVERY).await;
    }
}

async fn follow_consul(fleet: Weak<Fleet>, client: reqwest::Client) {
    while let Some(fleet) = fleet.upgrade() {
        fleet.read_consul(&client).await;
        drop(fleet);
        sleep(UPKEEP_EVERY).await;
    }
}
