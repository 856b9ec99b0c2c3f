//! Token counts against the reference implementations. `generate.py` wrote the expected values.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use signalbox_compiler::vocabulary;
use signalbox_core::tokens::{Count, Counter};
use signalbox_inference::ModelSource;
use signalbox_protocol::policy::Api;
use signalbox_wire::conversation::Conversation;
use signalbox_wire::json::Document;

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// What OpenAI's chat format adds to the text.
const OPENAI_TOKENS_PER_MESSAGE: usize = 4;
const OPENAI_TOKENS_PER_REPLY: usize = 3;

fn counter_in(folder: &Path, name: &str) -> Counter {
    let part = vocabulary(name, folder, &mut Vec::new()).unwrap();
    Counter::load(&part).unwrap()
}

fn counter(name: &str) -> Counter {
    counter_in(Path::new("."), name)
}

fn smollm2_tokenizer_file() -> PathBuf {
    let source = ModelSource::locate(SMOLLM2, Path::new(".")).unwrap();
    source.file("tokenizer.json").unwrap()
}

fn rows() -> Vec<Value> {
    include_str!("expected.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn contents(row: &Value) -> impl Iterator<Item = &str> {
    row["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["content"].as_str().unwrap())
}

fn count(counter: &Counter, body: &Value) -> Count {
    let body = body.to_string();
    let document = Document::parse(body.as_bytes(), 8).unwrap();
    let conversation = Conversation::read(&document, Api::Chat).unwrap();
    counter.conversation(&conversation, None)
}

#[test]
fn smollm2_counts_equal_those_of_apply_chat_template() {
    let counter = counter(SMOLLM2);
    let rows = rows();
    assert!(rows.len() >= 500);
    for row in rows {
        let expected = Count {
            tokens: row["smollm2"].as_u64().unwrap() as usize,
            exact: true,
        };
        assert_eq!(count(&counter, &row), expected, "{row}");
    }
}

#[test]
fn openai_counts_equal_those_of_tiktoken() {
    for (name, reference) in [
        ("o200k_base", tiktoken_rs::o200k_base_singleton()),
        ("cl100k_base", tiktoken_rs::cl100k_base_singleton()),
    ] {
        let counter = counter(name);
        let rows = rows();
        for row in &rows {
            let text_tokens = row[name].as_u64().unwrap() as usize;
            let format_tokens =
                OPENAI_TOKENS_PER_MESSAGE * contents(row).count() + OPENAI_TOKENS_PER_REPLY;
            assert_eq!(
                count(&counter, row).tokens,
                text_tokens + format_tokens,
                "{name}: {row}"
            );
        }
        // Long enough to be counted in several pieces.
        let long: String = rows.iter().flat_map(contents).collect();
        assert!(long.len() > 100_000);
        assert_eq!(
            counter.text(&long),
            reference.count_ordinary(&long),
            "{name}"
        );
    }
}

#[test]
fn any_text_is_counted_as_tiktoken_would() {
    let counter = counter("o200k_base");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        let blocks = [
            '\0'..='\u{7f}',
            ' '..='/',
            '\u{80}'..='\u{52f}',
            '\u{2000}'..='\u{206f}',
            '一'..='龥',
            '😀'..='🙏',
        ];
        let text: String = (0..random.usize(..80))
            .map(|_| {
                let block = random.choice(&blocks).unwrap();
                random.char(block.clone())
            })
            .collect();
        assert_eq!(
            counter.text(&text),
            tiktoken_rs::o200k_base_singleton().count_ordinary(&text),
            "{text:?}"
        );
    }
}

/// Words are counted apart and remembered, which must change no count.
#[test]
fn remembered_words_are_counted_as_the_whole_text_would_be() {
    let smollm2 = tokenizers::from_file(smollm2_tokenizer_file()).unwrap();
    assert_random_texts_match(SMOLLM2, |text| {
        let options = tokenizers::EncodeOptions::no_specials();
        let mut tokens = Vec::new();
        smollm2.encode_into(text, &options, &mut tokens).unwrap();
        tokens.len()
    });
    assert_random_texts_match("o200k_base", |text| {
        tiktoken_rs::o200k_base_singleton().count_ordinary(text)
    });
    assert_random_texts_match("cl100k_base", |text| {
        tiktoken_rs::cl100k_base_singleton().count_ordinary(text)
    });
}

/// Counts texts made of pieces that merge across word boundaries, and compares with `reference`.
fn assert_random_texts_match(name: &str, reference: impl Fn(&str) -> usize) {
    #[rustfmt::skip]
    let parts = [
        " ", " ", " ", " ", "  ", "\n", "\r\n", "\t", "\0", "\u{a0}", "a", "the", "The",
        "internationalisation", "'s", "'", "Ll", ".", "/", "-", ",", "(", ")", "=====", "7", "2027",
        "½", "é", "\u{301}", "退款", "<|im_end|>",
    ];
    let counter = counter(name);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let text: String = (0..random.usize(..60))
            .map(|_| random.choice(parts).unwrap())
            .collect();
        assert_eq!(counter.text(&text), reference(&text), "{name}: {text:?}");
    }
}

/// SmolLM2's tokenizer in a folder, with another chat template.
fn with_template(template: &str) -> Counter {
    let folder = tempfile::tempdir().unwrap();
    let tokenizer = smollm2_tokenizer_file();
    std::fs::copy(tokenizer, folder.path().join("tokenizer.json")).unwrap();
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    counter_in(folder.path(), "tokenizer.json")
}

#[test]
fn a_strict_template_that_trims_is_understood() {
    let counter = with_template(
        "{% for m in messages %}{% if m.role == 'system' and not loop.first %}\
         {{ raise_exception('no') }}{% endif %}\
         <|im_start|>{{ m.role }}<|im_end|>: {{ m.content.strip() }}.<|endoftext|>\
         {% endfor %}<|im_start|>",
    );
    let template = counter.template();
    assert!(template.exact && template.trims && template.one_system_message);
    let body = json!({"messages": [
        {"role": "system", "content": " Hi "},
        {"role": "user", "content": "a.."},
    ]});
    let rendered = "<|im_start|>system<|im_end|>: Hi.<|endoftext|>\
                    <|im_start|>user<|im_end|>: a...<|endoftext|><|im_start|>";
    assert_eq!(count(&counter, &body).tokens, counter.text(rendered));
}

#[test]
fn a_template_that_cannot_be_summed_gets_a_margin() {
    let counter = with_template(
        "{% for m in messages %}{{ '<|im_start|>' * loop.index }}{{ m.content }}{% endfor %}",
    );
    let body = json!({"messages": [{"role": "user", "content": "a"}]});
    assert!(!count(&counter, &body).exact);
}
