//! Times the vector index alone, for `benches/knowledge_speed.py` and `benches/knowledge_scale.py`.
//!
//! Usage: `nearest VERSION_FOLDER QUERIES.i16 DIMENSIONS K`. It prints the microseconds that one
//! search takes.

use std::path::Path;
use std::time::Instant;

use signalbox_search::{DenseIndex, HybridIndex, Vectors};

/// The fastest round is reported, since it is the least disturbed.
const ROUNDS: usize = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, queries, dimensions, k] = &arguments[..] else {
        return Err("expected four arguments".into());
    };
    let folder = Path::new(folder);
    let dimensions = dimensions.parse()?;
    let k = k.parse()?;

    let vectors = HybridIndex::stored_vectors(folder, dimensions)?;
    let index = DenseIndex::open(vectors, &folder.join("vectors.faiss"))?;
    let queries = Vectors::map(dimensions, Path::new(queries))?;
    let values = queries.gather(0..queries.rows() as u32);
    let mut fastest = f64::INFINITY;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for query in values.chunks_exact(dimensions) {
            std::hint::black_box(index.nearest(query, k, None)?);
        }
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    println!("{}", 1e6 * fastest / queries.rows() as f64);
    Ok(())
}
