//! Compressed request bodies.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;
use signalbox_protocol::refusal::{Cause, Refusal};

/// Bounds the time spent on frames that decode to nothing.
const MAX_ZSTD_FRAMES: usize = 4_096;
/// RFC 9659 lets an HTTP sender use a window of 8 MB, whatever the size of the content.
const MIN_ZSTD_WINDOW: u64 = 8 << 20;

/// The refusal of a body that is larger than `limit`.
pub fn too_large(limit: usize) -> Refusal {
    Refusal::new(
        Cause::TooLarge,
        format!("the request body is larger than the limit of {limit} bytes"),
    )
}

/// Decodes `body`, stopping as soon as it passes `limit`. `None` means that it was not compressed.
pub fn decompress(
    content_encoding: &str,
    body: &[u8],
    limit: usize,
) -> Result<Option<Vec<u8>>, Refusal> {
    let mut plain = Vec::new();
    let outcome = match content_encoding.trim().to_ascii_lowercase().as_str() {
        "" | "identity" => return Ok(None),
        "gzip" | "x-gzip" => read_bounded(MultiGzDecoder::new(body), limit, &mut plain),
        "deflate" => read_bounded(ZlibDecoder::new(body), limit, &mut plain),
        "zstd" => read_zstd(body, limit, &mut plain),
        _ => {
            return Err(Refusal::new(
                Cause::UnsupportedEncoding,
                "Content-Encoding must be gzip, deflate or zstd",
            ));
        }
    };
    if plain.len() > limit {
        return Err(too_large(limit));
    }
    if let Err(error) = outcome {
        let message = format!("the body cannot be decompressed: {error}");
        return Err(Refusal::new(Cause::InvalidRequest, message));
    }
    Ok(Some(plain))
}

/// Fills `plain` to at most one byte more than `limit`.
fn read_bounded(decoder: impl Read, limit: usize, plain: &mut Vec<u8>) -> io::Result<()> {
    let room = limit.saturating_add(1).saturating_sub(plain.len());
    decoder.take(room as u64).read_to_end(plain)?;
    Ok(())
}

fn read_zstd(mut frames: &[u8], limit: usize, plain: &mut Vec<u8>) -> io::Result<()> {
    let window = (limit as u64).max(MIN_ZSTD_WINDOW);
    for _ in 0..MAX_ZSTD_FRAMES {
        let frame = StreamingDecoder::new_with_max_window_size(&mut frames, window)
            .map_err(io::Error::other)?;
        read_bounded(frame, limit, plain)?;
        if frames.is_empty() || plain.len() > limit {
            return Ok(());
        }
    }
    Err(io::Error::other("too many frames"))
}
