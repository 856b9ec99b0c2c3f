//! Quotes names in error messages.

const MAX_QUOTED_BYTES: usize = 128;

/// Says that `name` is no known `kind`, and offers the nearest of the `known` names.
pub fn unknown_name(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let name = start_of_name(name);
    let wanted = name.to_lowercase();
    let scored = known
        .into_iter()
        .map(|candidate| (similarity(&wanted, candidate.as_ref()), candidate));
    let Some((_, nearest)) = scored.max_by(|(a, _), (b, _)| a.total_cmp(b)) else {
        return format!("unknown {kind} `{name}`; none is defined");
    };
    let nearest = start_of_name(nearest.as_ref());
    format!("unknown {kind} `{name}`; the nearest valid name is `{nearest}`")
}

fn similarity(lowercase_name: &str, candidate: &str) -> f64 {
    strsim::jaro_winkler(lowercase_name, &start_of_name(candidate).to_lowercase())
}

/// As much of a name as an error quotes. One that a client or a model wrote may be of any length.
pub fn start_of_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_QUOTED_BYTES)]
}
