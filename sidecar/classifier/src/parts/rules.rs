//! Builds the rules' part: regular expressions, and the cues for complexity and priority.

use signalbox_intent::phrases::Phrases;
use signalbox_intent::signals::Cue;
use signalbox_protocol::understand::parts::RulesPart;

use super::pattern;
use crate::config::IntentsConfig;
use crate::error::{Error, Result};

// The built-in cues, separated by `|`.
const EXPLANATION: &str = "\
    why|how do|how does|how can|how to|how should|explain|describe|summarize|summarise|translate|\
    rewrite|write|draft|difference|recommend|troubleshoot|error|fails|failing|failed|not working|\
    crashes|and then|after that|as well as|为什么|怎么|如何|怎样|解释|总结|翻译|写|区别|推荐|\
    报错|失败|然后|并且";
const REASONING: &str = "\
    analyze|analyse|analysis|compare|comparison|evaluate|design|architecture|trade-off|\
    trade-offs|tradeoffs|pros and cons|step by step|step-by-step|root cause|prove|derive|\
    optimize|optimise|refactor|implement|debug|migrate|migration|strategy|in detail|investigate|\
    diagnose|分析|比较一下|对比|评估|设计|架构|权衡|优缺点|一步一步|根因|根本原因|证明|推导|优化|\
    重构|实现|迁移|方案|详细|排查";
const NEGATION: &str = "\
    not|no|isn't|isnt|nothing|never|non|don't need|不|不是|非|并非|不用|不太|不算|没那么|无需";
const URGENT: &str = "\
    P0|sev0|sev 0|sev1|sev 1|sev-1|urgent|urgently|emergency|critical|outage|production is down|\
    prod is down|紧急|加急|十万火急|火急|宕机|线上故障|生产事故";
const HIGH: &str = "\
    P1|sev2|sev 2|sev-2|asap|as soon as possible|high priority|high-priority|immediately|\
    right away|blocker|尽快|着急|高优先级|立刻|立即|马上";
const LOW: &str = "\
    P3|P4|low priority|low-priority|no rush|no hurry|non-urgent|when you have time|\
    whenever you can|不急|低优先级|有空再";

pub fn build(config: &IntentsConfig) -> Result<RulesPart> {
    let mut rules = Vec::new();
    for (label, patterns) in config.rules.iter() {
        let pointer = format!("intents/rules/{label}");
        for pattern in &patterns.0 {
            let regex = pattern::compile(pattern, &pointer)?;
            if regex.is_match("") && regex.is_match("any text at all") {
                let cause = format!("`{pattern}` matches every message");
                return Err(Error::config(pointer, cause));
            }
            let intent = config.intent_of(label).to_owned();
            rules.push((intent, regex.as_str().to_owned()));
        }
    }
    Ok(RulesPart {
        rules,
        cues: cues(config).into_blob(),
    })
}

/// The order matters: a phrase that is listed twice gives its later cue.
fn cues(config: &IntentsConfig) -> Phrases {
    let mut cues = CueList::default();
    cues.add_built_in(Cue::Explanation, EXPLANATION);
    cues.add_built_in(Cue::Reasoning, REASONING);
    cues.add(Cue::Explanation, &config.complexity.moderate);
    cues.add(Cue::Complex, &config.complexity.complex);
    if let Some(priority) = &config.priority.0 {
        cues.add_built_in(Cue::Negation, NEGATION);
        cues.add_or_built_in(Cue::Low, priority.low.as_deref(), LOW);
        cues.add_or_built_in(Cue::High, priority.high.as_deref(), HIGH);
        cues.add_or_built_in(Cue::Urgent, priority.urgent.as_deref(), URGENT);
    }
    Phrases::new(cues.0)
}

#[derive(Default)]
struct CueList<'a>(Vec<(&'a str, u32)>);

impl<'a> CueList<'a> {
    fn add(&mut self, cue: Cue, phrases: &'a [String]) {
        for phrase in phrases {
            self.0.push((phrase, cue as u32));
        }
    }

    fn add_built_in(&mut self, cue: Cue, phrases: &'static str) {
        for phrase in phrases.split('|') {
            self.0.push((phrase, cue as u32));
        }
    }

    fn add_or_built_in(&mut self, cue: Cue, own: Option<&'a [String]>, built_in: &'static str) {
        match own {
            Some(phrases) => self.add(cue, phrases),
            None => self.add_built_in(cue, built_in),
        }
    }
}
