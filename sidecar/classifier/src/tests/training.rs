use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use super::support::{compile_in, try_compile, without_encoder};

fn train_on_file(name: &str, content: &str) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    let yaml = format!("intents: {{encoder: none, examples: {name}}}");
    let compiled = compile_in(folder.path(), &yaml).unwrap();
    assert_eq!(compiled.files, [path]);
    compiled.model.unwrap()
}

#[test]
fn training_gives_the_same_bytes_whatever_the_order_and_format_of_the_rows() {
    let rows = [
        ("refund", "money back"),
        ("vpn", "no network"),
        ("refund", "refund me"),
        ("vpn", "vpn, again"),
    ];
    let lines = rows.map(|(label, text)| json!({"text": text, "label": label}).to_string());
    let mut table = "\u{feff}Our intents\r\n\r\nLabel;Text\r\n".to_owned();
    for (label, text) in rows.iter().rev() {
        table.push_str(&format!("{label};{text}\r\n"));
    }
    assert_eq!(
        train_on_file("a.jsonl", &lines.join("\n")),
        train_on_file("a.csv", &table)
    );
}

fn train_with_cache(folder: &Path, more_config: &str) -> Vec<u8> {
    let compiled = compile_in(folder, &without_encoder(more_config)).unwrap();
    compiled.model.unwrap()
}

fn cache_entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.join("intents")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_new_threshold_reuses_the_cached_model() {
    let folder = TempDir::new().unwrap();
    let first = train_with_cache(folder.path(), "");
    let second = train_with_cache(folder.path(), "  thresholds: {accept: 0.9}");
    assert_ne!(second, first);
    assert_eq!(cache_entries(folder.path()).len(), 1);
}

#[test]
fn a_damaged_cache_entry_is_replaced() {
    let folder = TempDir::new().unwrap();
    let first = train_with_cache(folder.path(), "");
    let entry = cache_entries(folder.path()).remove(0);
    let mut damaged = fs::read(&entry).unwrap();
    damaged[500] ^= 1;
    fs::write(&entry, &damaged).unwrap();

    assert_eq!(train_with_cache(folder.path(), ""), first);
    assert_ne!(fs::read(&entry).unwrap(), damaged);
}

#[test]
fn small_alike_and_doubly_labelled_intents_are_warned_of() {
    let more = "    wifi: [no wifi, I forgot my password]
    tunnel: [How do I install the VPN?, The VPN client keeps disconnecting, VPN times out,
      Download the VPN client, Set up the VPN, I cannot connect to the VPN]";
    let compiled = try_compile(&without_encoder(more)).unwrap();
    let warnings = compiled.warnings.join("\n");
    let findings = [
        "fewer than 5 examples: `wifi` (2)",
        "`tunnel` and `vpn`",
        "(`password` and `wifi`)",
    ];
    for expected in findings {
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[test]
fn sound_examples_give_no_warning() {
    let compiled = try_compile(&without_encoder("")).unwrap();
    assert!(compiled.warnings.is_empty(), "{:?}", compiled.warnings);
}
