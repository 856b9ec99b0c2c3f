use super::*;
use crate::block::BlockKind::{Code, Heading, Prose, Table};

fn count_words(text: &str) -> usize {
    text.split_whitespace().count()
}

fn without_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Chunks a document named Guide, whose blocks have a blank line between them.
fn chunk(max_tokens: usize, blocks: &[(BlockKind, &str)]) -> Vec<Chunk> {
    let mut document = Document {
        title: "Guide".to_owned(),
        ..Document::default()
    };
    for &(kind, text) in blocks {
        let line = document.blocks.last().map_or(1, |block| block.lines[1] + 2);
        document.blocks.extend(Block::new(kind, text, line));
    }
    let chunker = Chunker {
        max_tokens,
        count_tokens: &count_words,
    };
    chunker.chunk(&DocKey::default(), &document)
}

fn visible_text(chunks: &[Chunk]) -> String {
    chunks
        .iter()
        .map(|chunk| without_whitespace(&chunk.text))
        .collect()
}

#[test]
fn chunks_carry_their_heading_path_and_never_cross_a_heading() {
    let blocks = [
        (Heading(1), "Guide"),
        (Heading(2), "EU"),
        (Prose, "a"),
        (Prose, "b"),
        (Heading(2), "Bare"),
        (Heading(1), "Tax"),
        (Heading(2), "US"),
        (Prose, "c"),
    ];
    let chunks = chunk(50, &blocks);
    let texts: Vec<_> = chunks.iter().map(Chunk::indexed_text).collect();
    assert_eq!(
        texts,
        ["Guide > EU\na\n\nb", "Guide\nBare", "Guide > Tax > US\nc"]
    );
    let lines: Vec<_> = chunks.iter().map(|chunk| chunk.lines).collect();
    assert_eq!(lines, [[5, 7], [9, 9], [15, 15]]);
}

#[test]
fn a_table_is_cut_between_rows_and_each_part_has_the_header() {
    let header = "|name|\n|-|\n";
    let mut rows: Vec<String> = (0..20)
        .map(|n| format!("|plan{n} costs {n} euros|"))
        .collect();
    rows[7] = format!("|{}|", "long ".repeat(90));
    let table = format!("{header}{}", rows.join("\n"));

    let parts = chunk(20, &[(Table, &table)]);
    assert!(parts.len() > 4);
    let found: Vec<_> = parts
        .iter()
        .flat_map(|part| part.text.strip_prefix(header).unwrap().lines())
        .collect();
    assert_eq!(found, rows);
    assert_eq!(parts[0].lines[0], 3);
    assert_eq!(parts.last().unwrap().lines[1], 22);
}

#[test]
fn each_part_of_long_code_is_fenced() {
    let code = format!("```sh\n{}```", "  run the step\n".repeat(20));
    let parts = chunk(20, &[(Code, &code)]);
    assert!(parts.len() > 2);
    for part in parts {
        assert!(part.text.starts_with("```sh\n  run"), "{part:?}");
        assert!(part.text.ends_with("step\n```"), "{part:?}");
    }
}

#[test]
fn long_prose_is_cut_evenly_between_sentences() {
    let prose = "One two three\nfour five. ".repeat(9);
    let parts = chunk(41, &[(Prose, &prose)]);
    let sizes: Vec<_> = parts.iter().map(|part| count_words(&part.text)).collect();
    assert_eq!(sizes, [25, 20]);
    assert!(parts.iter().all(|part| part.text.ends_with("five.")));
}

#[test]
fn ids_are_unique_and_survive_an_edit_elsewhere() {
    fn ids_after(introduction: &str) -> Vec<u64> {
        let blocks = [
            (Prose, introduction),
            (Heading(2), "B"),
            (Prose, "same"),
            (Heading(2), "B"),
            (Prose, "same"),
        ];
        chunk(50, &blocks).iter().map(|chunk| chunk.id).collect()
    }
    let before = ids_after("old");
    let after = ids_after("new\nand longer");
    assert_ne!(before[0], after[0]);
    assert_eq!(before[1..], after[1..]);
    assert_ne!(before[1], before[2]);
}

#[test]
fn any_text_is_kept_whole_in_chunks_that_fit() {
    const MAX_TOKENS: usize = 32;
    let blob = "x".repeat(700);
    let pieces = [
        "word ",
        "End. ",
        "\n",
        "句子。",
        "，",
        "  ",
        &blob,
        "```",
        "|",
        "é",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..300 {
        let length = random.usize(..200);
        let text: String = (0..length)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let expected = without_whitespace(&text);

        let parts = chunk(MAX_TOKENS, &[(Prose, &text)]);
        assert_eq!(visible_text(&parts), expected);
        for part in parts {
            assert!(count_words(&part.indexed_text()) <= MAX_TOKENS, "{text:?}");
        }
        for kind in [Code, Table, Heading(2)] {
            let kept = visible_text(&chunk(MAX_TOKENS, &[(kind, &text)]));
            assert!(kept.len() >= expected.len(), "{kind:?} {text:?}");
        }
    }
}
