use fastrand::Rng;
use signalbox_intent::{Model, Rewriter, Rules, understand};

use super::support::{WITH_ENCODER, history, try_compile, without_encoder};

/// Pieces that lead into the follow-up logic, or change length when they are normalised.
const FRAGMENTS: &str = "it|'s| |and|what about|呢|它|退款|İ|ﷺ|\n|?|-|.|VPN|😀|did|on";

fn random_text(random: &mut Rng) -> String {
    let fragments: Vec<&str> = FRAGMENTS.split('|').collect();
    let extra = if random.bool() {
        random.usize(..400)
    } else {
        0
    };
    (0..6 + extra)
        .map(|_| fragments[random.usize(..fragments.len())])
        .collect()
}

/// Overwrites one byte, half of the time near the start, where lengths and shapes are.
fn damage(part: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut part = part.to_vec();
    let reach = if random.bool() {
        part.len()
    } else {
        part.len().min(200)
    };
    part[random.usize(..reach)] = random.u8(..);
    part
}

#[test]
fn no_text_causes_a_panic() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1000 {
        let first = random_text(&mut random);
        let second = random_text(&mut random);
        let found = WITH_ENCODER.classify_after(&[&first, &second], &random_text(&mut random));
        assert!((0.0..=1.0).contains(&found.confidence), "{found:?}");
        assert!((0.0..=1.0).contains(&found.entropy), "{found:?}");
    }
}

#[test]
fn no_damage_to_a_part_causes_a_panic() {
    let more = "  rules: {vpn: 'x(?<y>y)'}\nrewrite: {glossary: {it: that}}";
    let sound = try_compile(&without_encoder(more)).unwrap();
    let small_model = sound.model.as_ref().unwrap();
    let large_model = WITH_ENCODER.compiled.model.as_ref().unwrap();
    let history = history(&["my VPN"]);

    let mut random = Rng::with_seed(1);
    for round in 0..300 {
        let part = if round % 10 == 0 {
            large_model
        } else {
            small_model
        };
        let model = Model::load(&damage(part, &mut random)).ok();
        let rewriter = Rewriter::load(&damage(&sound.rewriter, &mut random)).unwrap_or_default();
        let rules = Rules::load(&damage(&sound.rules, &mut random)).unwrap_or_default();
        let text = "refund it, why?";
        let found = understand(&rewriter, &rules, model.as_ref(), text, &history);
        assert!((0.0..=1.0).contains(&found.confidence), "{found:?}");
    }
}
