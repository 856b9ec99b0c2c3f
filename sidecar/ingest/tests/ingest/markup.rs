//! Markdown, MDX and HTML.

use crate::{chunks, outline, read};

const MDX: &str = r#"---
Title: Rate limits
tags: [traffic, 429]
---
<!--
# Licence
-->
import Tabs from '@theme/Tabs';

## Set `burst`

<Tabs groupId="api"
  values={[{label: 'a'}]}>
<TabItem value="a">
```jsx
# not a heading
<Button>
```
</TabItem>
</Tabs>

## Fields

| Name    | Default |
| ------- | :-----: |
| rate    | 10      |
"#;

#[test]
fn mdx_keeps_code_and_tables_and_drops_its_own_syntax() {
    let code = "```jsx\n# not a heading\n<Button>\n```";
    let table = "| Name | Default |\n| - | :-: |\n| rate | 10 |";
    assert_eq!(
        outline(&chunks("limits.mdx", MDX)),
        [
            ("Rate limits > Set burst", code, [15, 18]),
            ("Rate limits > Fields", table, [24, 26])
        ]
    );
}

#[test]
fn front_matter_becomes_metadata() {
    let documents = read("limits.mdx", MDX).unwrap();
    assert_eq!(documents[0].source, "docs/limits.mdx");
    assert_eq!(documents[0].metadata["tags"], ["traffic", "429"]);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_document() {
    let windows = format!("\u{FEFF}{}", MDX.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = read("limits.mdx", MDX).unwrap();
    assert_eq!(read("limits.mdx", windows).unwrap(), expected);
    assert_eq!(read("limits.mdx", utf16).unwrap(), expected);
}

#[test]
fn html_gives_its_content_without_scripts_or_menus() {
    let page = "<title>Plans &amp; prices</title><script>if (a<b) track('<p>')</script>\n\
        <nav><nav>Home</nav>Blog</nav>\n\
        <h2>Basic</h2>\n\
        <p>Costs <b>ten</b>\n\
        euros.<br>Monthly.\n\
        <h2>Limits</h2>\n\
        <table><tr><th>Plan<th>Seats<th>Note\n\
        <tr><td>Basic<td><td><p>a|b</table>\n\
        <pre>x  = 1\n  y</pre>";
    let limits = "| Plan | Seats | Note |\n| Basic |  | a\\|b |\n\nx  = 1\n  y";
    assert_eq!(
        outline(&chunks("plans.HTML", page)),
        [
            (
                "Plans & prices > Basic",
                "Costs ten euros. Monthly.",
                [4, 5]
            ),
            ("Plans & prices > Limits", limits, [7, 10]),
        ]
    );
}

#[test]
fn a_title_that_is_given_twice_is_not_run_together() {
    let page = "<meta name=title content=Plans><title>Plans | Shop</title><p>Ten euros.";
    assert_eq!(chunks("a.html", page)[0].heading, "Plans");
    let markdown = "---\ntitle: Plans\n---\n\
        <head>\n<title>Plans | Shop</title>\n</head>\n\nTen euros.";
    assert_eq!(chunks("a.md", markdown)[0].heading, "Plans");
}
