//! The rewriter's and the rules' bundle parts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;
use signalbox_files::{FileError, read_rows, unknown_name};
use signalbox_intent::glossary;
use signalbox_intent::phrases::Phrases;
use signalbox_intent::signals::Cue;
use signalbox_intent::text::normalise;
use signalbox_protocol::understand::parts::{RewriterPart, RulesPart};

use super::config::{FilesOr, Pattern};
use super::{Error, IntentsConfig, Result, RewriteConfig};

const EXPLANATION: &str = "why|how do|how does|how can|how to|how should|explain|describe|summarize|summarise|\
    translate|rewrite|write|draft|difference|recommend|troubleshoot|error|fails|failing|failed|not working|crashes|\
    and then|after that|as well as|为什么|怎么|如何|怎样|解释|总结|翻译|写|区别|推荐|报错|失败|然后|并且";
const REASONING: &str = "analyze|analyse|analysis|compare|comparison|evaluate|design|architecture|trade-off|\
    trade-offs|tradeoffs|pros and cons|step by step|step-by-step|root cause|prove|derive|optimize|optimise|refactor|\
    implement|debug|migrate|migration|strategy|in detail|investigate|diagnose|\
    分析|比较一下|对比|评估|设计|架构|权衡|优缺点|一步一步|根因|根本原因|证明|推导|优化|重构|实现|迁移|方案|详细|排查";
const NEGATION: &str =
    "not|no|isn't|isnt|nothing|never|non|don't need|不|不是|非|并非|不用|不太|不算|没那么|无需";
const URGENT: &str = "P0|sev0|sev 0|sev1|sev 1|sev-1|urgent|urgently|emergency|critical|outage|production is down|\
    prod is down|紧急|加急|十万火急|火急|宕机|线上故障|生产事故";
const HIGH: &str = "P1|sev2|sev 2|sev-2|asap|as soon as possible|high priority|high-priority|immediately|right away|\
    blocker|尽快|着急|高优先级|立刻|立即|马上";
const LOW: &str = "P3|P4|low priority|low-priority|no rush|no hurry|non-urgent|when you have time|whenever you can|\
    不急|低优先级|有空再";

pub fn rules(config: &IntentsConfig) -> Result<RulesPart> {
    let mut rules = Vec::new();
    for (intent, patterns) in config.rules.iter() {
        for pattern in &patterns.0 {
            let pointer = format!("intents/rules/{intent}");
            let regex = regex(pattern, &pointer)?;
            if regex.is_match("") && regex.is_match("any text at all") {
                return Err(Error::config(
                    pointer,
                    format!("`{pattern}` matches every message"),
                ));
            }
            rules.push((
                config.intent_of(intent).to_owned(),
                regex.as_str().to_owned(),
            ));
        }
    }

    let mut cues: Vec<(&str, Cue)> = Vec::new();
    cues.extend(phrases(None, EXPLANATION, Cue::Explanation).chain(phrases(
        None,
        REASONING,
        Cue::Reasoning,
    )));
    cues.extend(phrases(
        Some(&config.complexity.moderate),
        "",
        Cue::Explanation,
    ));
    cues.extend(phrases(Some(&config.complexity.complex), "", Cue::Complex));
    if let Some(own) = &config.priority.0 {
        cues.extend(phrases(None, NEGATION, Cue::Negation).chain(phrases(
            own.low.as_ref(),
            LOW,
            Cue::Low,
        )));
        cues.extend(phrases(own.high.as_ref(), HIGH, Cue::High).chain(phrases(
            own.urgent.as_ref(),
            URGENT,
            Cue::Urgent,
        )));
    }
    Ok(RulesPart {
        rules,
        cues: Phrases::new(cues.into_iter().map(|(phrase, cue)| (phrase, cue as u32))).into_blob(),
    })
}

fn phrases<'a>(
    own: Option<&'a Vec<String>>,
    built_in: &'a str,
    cue: Cue,
) -> impl Iterator<Item = (&'a str, Cue)> {
    let listed: Vec<&str> = own.map_or_else(
        || built_in.split('|').collect(),
        |it| it.iter().map(|it| &**it).collect(),
    );
    listed.into_iter().map(move |phrase| (phrase, cue))
}

/// Compiles a pattern for normalised text, in which a full-width `？` or `，` has become `?` or `,`.
fn regex(pattern: &str, pointer: &str) -> Result<Regex> {
    let fold = |letter: char| match normalise(letter.encode_utf8(&mut [0; 4])) {
        folded if letter.is_ascii() || folded.is_empty() => letter.to_string(),
        folded => regex::escape(&folded),
    };
    Regex::new(&pattern.chars().map(fold).collect::<String>())
        .map_err(|cause| Error::config(pointer, cause))
}

pub fn rewriter(
    config: &RewriteConfig,
    base_dir: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<RewriterPart> {
    let entries = glossary_entries(config, base_dir, files)?;
    let (aliases, terms) = glossary(
        entries
            .iter()
            .map(|entry| (entry.alias.as_str(), entry.term.as_str())),
    );
    let patterns = config
        .patterns
        .iter()
        .enumerate()
        .map(|(at, it)| pattern(it, &format!("rewrite/patterns/{at}")));
    let patterns = patterns.collect::<Result<_>>()?;
    Ok(RewriterPart {
        aliases,
        terms,
        patterns,
        follow_ups: config.follow_ups,
        llm: config.llm.is_some(),
    })
}

/// A group that does not exist would be replaced by nothing, in silence.
fn pattern(Pattern { pattern, replace }: &Pattern, pointer: &str) -> Result<(String, String)> {
    let regex = regex(pattern, &format!("{pointer}/match"))?;
    let numbers = (0..regex.captures_len()).map(|group| group.to_string());
    let groups: Vec<String> = numbers
        .chain(regex.capture_names().flatten().map(str::to_owned))
        .collect();
    for reference in replace.replace("$$", "").split('$').skip(1) {
        let mut names = reference
            .trim_start_matches('{')
            .split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        if let Some(name) = names
            .next()
            .filter(|name| !name.is_empty() && !groups.iter().any(|it| it == name))
        {
            let cause = unknown_name("group", name, &groups)
                + "; write `${1}` before a letter, and `$$` for a dollar";
            return Err(Error::config(format!("{pointer}/replace"), cause));
        }
    }
    Ok((regex.as_str().to_owned(), replace.clone()))
}

#[derive(Deserialize)]
struct Entry {
    alias: String,
    term: String,
}

fn glossary_entries(
    config: &RewriteConfig,
    base_dir: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut positions = HashMap::new();
    let mut add = |entry: Entry| {
        let alias = normalise(&entry.alias).to_lowercase();
        if alias.is_empty() {
            return Err(format!("the alias of `{}` is empty", entry.term));
        }
        match entries.get(*positions.entry(alias).or_insert(entries.len())) {
            None => entries.push(entry),
            Some(earlier) if earlier.term == entry.term => {}
            Some(earlier) => {
                return Err(format!(
                    "`{}` already stands for `{}`",
                    entry.alias, earlier.term
                ));
            }
        }
        Ok(())
    };
    match &config.glossary {
        FilesOr::Inline(inline) => {
            for (alias, term) in inline.iter().cloned() {
                let pointer = format!("rewrite/glossary/{alias}");
                add(Entry { alias, term }).map_err(|cause| Error::config(pointer, cause))?;
            }
        }
        FilesOr::Files(names) => {
            for path in names.0.iter().map(|name| base_dir.join(name)) {
                for row in read_rows(&path, &["alias", "term"])? {
                    add(row.value).map_err(|cause| FileError::at(&path, row.line, cause))?;
                }
                files.push(path);
            }
        }
    }
    Ok(entries)
}
