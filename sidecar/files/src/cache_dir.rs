use std::path::PathBuf;

use etcetera::BaseStrategy;

/// Where downloads are kept: `SIGNALBOX_CACHE`, or `signalbox` in the user's cache folder.
pub fn cache_dir() -> PathBuf {
    if let Some(folder) = std::env::var_os("SIGNALBOX_CACHE")
        && !folder.is_empty()
    {
        return folder.into();
    }
    match etcetera::choose_base_strategy() {
        Ok(base) => base.cache_dir().join("signalbox"),
        Err(_no_home) => std::env::temp_dir().join("signalbox"),
    }
}
