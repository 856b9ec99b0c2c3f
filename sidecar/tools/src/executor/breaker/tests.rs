use tokio::time::advance;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(3);
const COOLDOWN: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Fixture {
    state: State,
    policy: BreakerPolicy,
}

impl Fixture {
    fn breakers<'a>(&'a self, tenant: Option<&'a str>) -> Breakers<'a> {
        Breakers::new(&self.state, "orders", tenant, &self.policy)
    }

    async fn calls(&self, tenant: Option<&str>, count: usize, health: Health) {
        for _ in 0..count {
            let permit = self.breakers(tenant).admit(TIMEOUT).await.unwrap();
            self.breakers(tenant).report(permit, health).await;
        }
    }

    async fn is_open(&self, tenant: Option<&str>) -> bool {
        self.breakers(tenant).admit(TIMEOUT).await.is_err()
    }
}

#[tokio::test(start_paused = true)]
async fn five_failures_in_a_row_open_the_breaker_for_thirty_seconds() {
    let fixture = Fixture::default();
    fixture.calls(None, 4, Health::DownForTenant).await;
    fixture.calls(None, 1, Health::Up).await;
    fixture.calls(None, 5, Health::DownForTenant).await;
    advance(COOLDOWN / 3).await;
    let refusal = fixture.breakers(None).admit(TIMEOUT).await.unwrap_err();
    assert_eq!(refusal.status, Status::CircuitOpen);
    assert_eq!(refusal.retry_after, Some(Duration::from_secs(20)));
    assert!(open_tools(&fixture.state, None).await.contains("orders"));
    advance(COOLDOWN * 2 / 3).await;
    assert!(open_tools(&fixture.state, None).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn one_probe_closes_the_breaker_or_opens_it_again() {
    let fixture = Fixture::default();
    fixture.calls(None, 5, Health::DownForAll).await;
    advance(COOLDOWN).await;
    let probe = fixture.breakers(None).admit(TIMEOUT).await.unwrap();
    assert_eq!(probe.breaker_state(), BreakerState::HalfOpen);
    assert!(fixture.is_open(None).await, "there is only one probe");
    fixture
        .breakers(None)
        .report(probe, Health::DownForAll)
        .await;
    advance(COOLDOWN / 2).await;
    assert!(
        fixture.is_open(None).await,
        "a failed probe starts a whole cooldown"
    );
    advance(COOLDOWN / 2).await;
    fixture.calls(None, 1, Health::Up).await;
    assert_eq!(
        fixture
            .breakers(None)
            .admit(TIMEOUT)
            .await
            .unwrap()
            .breaker_state(),
        BreakerState::Closed
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_no_outcome_lets_another_call_probe() {
    let fixture = Fixture::default();
    fixture.calls(None, 5, Health::DownForAll).await;
    advance(COOLDOWN).await;
    fixture.calls(None, 3, Health::Untested).await;
    drop(fixture.breakers(None).admit(TIMEOUT).await.unwrap());
    assert!(fixture.is_open(None).await);
    advance(TIMEOUT).await;
    assert_eq!(
        fixture
            .breakers(None)
            .admit(TIMEOUT)
            .await
            .unwrap()
            .breaker_state(),
        BreakerState::HalfOpen
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_success_does_not_close_the_breaker() {
    let fixture = Fixture::default();
    let slow = fixture.breakers(None).admit(TIMEOUT).await.unwrap();
    fixture.calls(None, 5, Health::DownForAll).await;
    fixture.breakers(None).report(slow, Health::Up).await;
    assert!(fixture.is_open(None).await);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_opens_only_its_own_unless_the_tool_is_unreachable() {
    let fixture = Fixture::default();
    fixture.calls(Some("acme"), 5, Health::DownForTenant).await;
    fixture.calls(None, 5, Health::DownForTenant).await;
    assert!(fixture.is_open(Some("acme")).await && fixture.is_open(None).await);
    assert!(!fixture.is_open(Some("globex")).await);
    assert!(open_tools(&fixture.state, Some("globex")).await.is_empty());
    fixture.calls(Some("globex"), 5, Health::DownForAll).await;
    assert!(fixture.is_open(Some("initech")).await);
}
