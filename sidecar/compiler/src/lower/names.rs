//! Host and header names, in the lower case in which the filter compares them.

use signalbox_protocol::headers;

use crate::error::ConfigError;

pub(super) fn hosts(pointer: &str, written: &[String]) -> Result<Vec<String>, ConfigError> {
    let mut hosts = Vec::new();
    for host in written {
        let is_ipv6_literal = host.ends_with(']');
        if host.contains([':', '/']) && !is_ipv6_literal {
            let cause =
                format!("`{host}` would never match: write the host alone, with no scheme or port");
            return Err(ConfigError::new(pointer, cause));
        }
        hosts.push(host.to_ascii_lowercase());
    }
    Ok(hosts)
}

pub(super) fn header_name(pointer: &str, written: &str) -> Result<String, ConfigError> {
    let name = written.to_ascii_lowercase();
    if name.starts_with(headers::PREFIX) {
        let cause = format!("`{name}` is removed from every request; use another name");
        return Err(ConfigError::new(pointer, cause));
    }
    Ok(name)
}
