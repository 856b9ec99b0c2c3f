use super::*;

fn words(text: &str) -> usize {
    text.split_whitespace().count()
}

fn chunks(max_tokens: usize, blocks: &[(Kind, &str)]) -> Vec<Chunk> {
    let mut document = Document {
        title: "Guide".to_owned(),
        ..Document::default()
    };
    for &(kind, text) in blocks {
        let line = document.blocks.last().map_or(1, |block| block.lines[1] + 2);
        document.blocks.extend(Block::at(kind, text, line));
    }
    Chunker {
        max_tokens,
        count: &words,
    }
    .chunk(&DocKey::default(), &document)
}

#[test]
fn chunks_carry_their_heading_path_and_never_cross_a_heading() {
    let (h1, h2, prose) = (Kind::Heading(1), Kind::Heading(2), Kind::Prose);
    let blocks = [
        (h1, "Guide"),
        (h2, "EU"),
        (prose, "a"),
        (prose, "b"),
        (h2, "Bare"),
        (h1, "Tax"),
        (h2, "US"),
        (prose, "c"),
    ];
    let found: Vec<_> = chunks(50, &blocks)
        .into_iter()
        .map(|chunk| (chunk.indexed_text(), chunk.lines))
        .collect();
    let expected = [
        ("Guide > EU\na\n\nb", [5, 7]),
        ("Guide\nBare", [9, 9]),
        ("Guide > Tax > US\nc", [15, 15]),
    ];
    assert_eq!(
        found,
        expected.map(|(text, lines)| (text.to_owned(), lines))
    );
}

#[test]
fn a_table_is_cut_between_rows_and_each_part_has_the_header() {
    let mut rows: Vec<String> = (0..20)
        .map(|n| format!("|plan{n} costs {n} euros|"))
        .collect();
    rows[7] = format!("|{}|", "long ".repeat(90));
    let parts = chunks(
        20,
        &[(Kind::Table, &format!("|name|\n|-|\n{}", rows.join("\n")))],
    );
    assert!(parts.len() > 4);
    let bodies = parts
        .iter()
        .flat_map(|part| part.text.strip_prefix("|name|\n|-|\n").unwrap().lines());
    assert_eq!(bodies.collect::<Vec<_>>(), rows);
    assert_eq!(
        (parts[0].lines[0], parts[parts.len() - 1].lines[1]),
        (3, 22)
    );
}

#[test]
fn each_part_of_long_code_is_fenced() {
    let parts = chunks(
        20,
        &[(
            Kind::Code,
            &format!("```sh\n{}```", "  run the step\n".repeat(20)),
        )],
    );
    assert!(parts.len() > 2);
    assert!(
        parts
            .iter()
            .all(|part| part.text.starts_with("```sh\n  run") && part.text.ends_with("step\n```"))
    );
}

#[test]
fn long_prose_is_cut_evenly_between_sentences() {
    let parts = chunks(
        41,
        &[(Kind::Prose, &"One two three\nfour five. ".repeat(9))],
    );
    assert_eq!(
        parts
            .iter()
            .map(|part| words(&part.text))
            .collect::<Vec<_>>(),
        [25, 20]
    );
    assert!(parts.iter().all(|part| part.text.ends_with("five.")));
}

#[test]
fn ids_are_unique_and_survive_an_edit_elsewhere() {
    let ids = |first| {
        let same = [(Kind::Heading(2), "B"), (Kind::Prose, "same")];
        let blocks = [&[(Kind::Prose, first)], &same[..], &same[..]].concat();
        chunks(50, &blocks)
            .into_iter()
            .map(|chunk| chunk.id)
            .collect::<Vec<_>>()
    };
    let (before, after) = (ids("old"), ids("new\nand longer"));
    assert!(before[0] != after[0] && before[1..] == after[1..] && before[1] != before[2]);
}

#[test]
fn any_text_is_kept_whole_in_chunks_that_fit() {
    let pieces = [
        "word ",
        "End. ",
        "\n",
        "句子。",
        "，",
        "  ",
        &"x".repeat(700),
        "```",
        "|",
        "é",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    let visible = |text: &str| text.split_whitespace().collect::<String>();
    for _ in 0..300 {
        let text: String = (0..random.usize(..200))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let parts = chunks(32, &[(Kind::Prose, &text)]);
        assert_eq!(
            parts
                .iter()
                .map(|part| visible(&part.text))
                .collect::<String>(),
            visible(&text)
        );
        assert!(
            parts.iter().all(|part| words(&part.indexed_text()) <= 32),
            "{text:?}"
        );
        for kind in [Kind::Code, Kind::Table, Kind::Heading(2)] {
            let kept: usize = chunks(32, &[(kind, &text)])
                .iter()
                .map(|part| visible(&part.text).len())
                .sum();
            assert!(kept >= visible(&text).len(), "{kind:?} {text:?}");
        }
    }
}
