//! The config's `scope.hosts`, as a mesh can use them.

use anyhow::{Result, bail};
use signalbox_compiler::Project;

/// Whether `scope` names each host in full. A route for a pattern loses to another's for one host.
pub(crate) fn has_exact_hosts(project: &Project) -> bool {
    let hosts = &project.policy.scope.hosts;
    !hosts.is_empty() && !hosts.iter().any(|host| host.contains('*'))
}

/// The hosts in `scope` as Kubernetes spells hosts. Empty stands for all.
pub(crate) fn hosts(project: &Project) -> Result<&[String]> {
    let hosts = &project.policy.scope.hosts;
    if hosts.iter().any(|host| host == "*") {
        return Ok(&[]);
    }
    for host in hosts {
        if host.trim_start_matches("*.").contains('*') {
            let cause = format!(
                "a mesh cannot route `{host}`: it allows `*` only as a name's whole first label"
            );
            bail!(project.file.error_at("scope/hosts", cause));
        }
    }
    Ok(hosts)
}
