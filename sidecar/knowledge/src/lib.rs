//! Knowledge bases: ingest, chunks, versions and checks.
