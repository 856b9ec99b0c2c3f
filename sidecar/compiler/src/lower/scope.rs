//! Which requests are chats.

use signalbox_protocol::policy::Scope;

use super::names::hosts;
use crate::error::ConfigError;

pub(super) fn lower(written: &Scope) -> Result<Scope, ConfigError> {
    Ok(Scope {
        hosts: hosts("scope/hosts", &written.hosts)?,
        chat: path_endings("scope/chat", &written.chat)?,
        responses: path_endings("scope/responses", &written.responses)?,
        messages: path_endings("scope/messages", &written.messages)?,
    })
}

fn path_endings(pointer: &str, written: &[String]) -> Result<Vec<String>, ConfigError> {
    let mut endings = Vec::new();
    for path in written {
        let ending = path.trim_end_matches('/');
        if !ending.starts_with('/') || ending.contains(['?', '*']) {
            let cause = format!("`{path}` is not a path ending such as /chat/completions");
            return Err(ConfigError::new(pointer, cause));
        }
        endings.push(ending.to_ascii_lowercase());
    }
    Ok(endings)
}
