use tokio::time::advance;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(3);
const COOLDOWN: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Bench {
    state: State,
    policy: BreakerPolicy,
}

impl Bench {
    fn of<'a>(&'a self, tenant: Option<&'a str>) -> Breakers<'a> {
        Breakers::new(&self.state, "orders", tenant, &self.policy)
    }

    async fn calls(&self, tenant: Option<&str>, count: usize, health: Health) {
        for _ in 0..count {
            let pass = self.of(tenant).admit(TIMEOUT).await.unwrap();
            self.of(tenant).report(pass, health).await;
        }
    }

    async fn is_open(&self, tenant: Option<&str>) -> bool {
        self.of(tenant).admit(TIMEOUT).await.is_err()
    }
}

#[tokio::test(start_paused = true)]
async fn five_failures_in_a_row_open_it_for_thirty_seconds() {
    let bench = Bench::default();
    bench.calls(None, 4, Health::DownForTenant).await;
    bench.calls(None, 1, Health::Up).await;
    bench.calls(None, 5, Health::DownForTenant).await;
    advance(COOLDOWN / 3).await;
    let refusal = bench.of(None).admit(TIMEOUT).await.unwrap_err();
    assert_eq!(
        (refusal.status, refusal.retry_after),
        (Status::CircuitOpen, Some(Duration::from_secs(20)))
    );
    assert!(open_tools(&bench.state, None).await.contains("orders"));
    advance(COOLDOWN * 2 / 3).await;
    assert!(open_tools(&bench.state, None).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn one_probe_decides() {
    let bench = Bench::default();
    bench.calls(None, 5, Health::DownForAll).await;
    advance(COOLDOWN).await;
    let probe = bench.of(None).admit(TIMEOUT).await.unwrap();
    assert_eq!(probe.position(), Position::HalfOpen);
    assert!(bench.is_open(None).await, "there is only one probe");
    bench.of(None).report(probe, Health::DownForAll).await;
    advance(COOLDOWN / 2).await;
    assert!(
        bench.is_open(None).await,
        "a failed probe starts a whole cooldown"
    );
    advance(COOLDOWN / 2).await;
    bench.calls(None, 1, Health::Up).await;
    assert_eq!(
        bench.of(None).admit(TIMEOUT).await.unwrap().position(),
        Position::Closed
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_no_outcome_does_not_stick() {
    let bench = Bench::default();
    bench.calls(None, 5, Health::DownForAll).await;
    advance(COOLDOWN).await;
    bench.calls(None, 3, Health::Untested).await;
    drop(bench.of(None).admit(TIMEOUT).await.unwrap());
    assert!(bench.is_open(None).await);
    advance(TIMEOUT).await;
    assert_eq!(
        bench.of(None).admit(TIMEOUT).await.unwrap().position(),
        Position::HalfOpen
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_success_does_not_close_it() {
    let bench = Bench::default();
    let slow = bench.of(None).admit(TIMEOUT).await.unwrap();
    bench.calls(None, 5, Health::DownForAll).await;
    bench.of(None).report(slow, Health::Up).await;
    assert!(bench.is_open(None).await);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_opens_only_its_own_unless_the_tool_is_unreachable() {
    let bench = Bench::default();
    bench.calls(Some("acme"), 5, Health::DownForTenant).await;
    bench.calls(None, 5, Health::DownForTenant).await;
    assert!(bench.is_open(Some("acme")).await && bench.is_open(None).await);
    assert!(!bench.is_open(Some("globex")).await);
    assert!(open_tools(&bench.state, Some("globex")).await.is_empty());
    bench.calls(Some("globex"), 5, Health::DownForAll).await;
    assert!(bench.is_open(Some("initech")).await);
}
