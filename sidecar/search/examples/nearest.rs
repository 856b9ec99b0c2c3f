//! Times the vector index alone, for `benches/knowledge_speed.py` and `benches/knowledge_scale.py`.
//!
//! Usage: `nearest VERSION_FOLDER QUERIES.i16 DIMENSIONS K`. It prints the microseconds that one
//! search takes.

use std::path::Path;
use std::time::Instant;

use signalbox_search::{DenseIndex, HybridIndex, Vectors};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, queries, dimensions, k] = &arguments[..] else {
        return Err("expected four arguments".into());
    };
    let (folder, dimensions, k) = (Path::new(folder), dimensions.parse()?, k.parse()?);
    let index = DenseIndex::open(
        HybridIndex::stored_vectors(folder, dimensions)?,
        &folder.join("vectors.faiss"),
    )?;
    let queries = Vectors::map(dimensions, Path::new(queries))?;
    let values = queries.gather(0..queries.rows() as u32);
    let mut fastest = f64::INFINITY;
    for _ in 0..3 {
        let start = Instant::now();
        for query in values.chunks_exact(dimensions) {
            std::hint::black_box(index.nearest(query, k, None)?);
        }
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    println!("{}", 1e6 * fastest / queries.rows() as f64);
    Ok(())
}
