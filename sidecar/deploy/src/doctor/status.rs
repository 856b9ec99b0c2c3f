//! The checks that read the sidecar's `/v1/status`.

use anyhow::Result;
use serde_json::Value;
use signalbox_files::{MissingSecret, Secret};
use signalbox_protocol::{ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE};
use url::Url;

use super::finding::Finding;
use super::http::client_builder;

/// What the sidecar knows of itself and of the proxies.
pub async fn sidecar(url: &Url) -> Vec<Finding> {
    match fetch_status(url).await {
        Ok(status) => findings(&status),
        Err(error) => {
            let detail = format!("it cannot be asked: {}", error.root_cause());
            vec![Finding::failed("sidecar", detail)]
        }
    }
}

async fn fetch_status(url: &Url) -> Result<Value> {
    let token = read_token(ADMIN_TOKEN_VARIABLE).or_else(|_| read_token(TOKEN_VARIABLE))?;
    let client = client_builder().build()?;
    let request = client.get(url.join("v1/status")?).bearer_auth(token);
    let response = request.send().await?.error_for_status()?;
    Ok(response.json().await?)
}

fn read_token(variable: &str) -> Result<String, MissingSecret> {
    let env = variable.to_owned();
    Secret { env }.reveal()
}

fn findings(status: &Value) -> Vec<Finding> {
    let offered = text(&status["bundles"]["offered"]);
    let mut findings = vec![
        Finding::ok("sidecar", format!("it offers bundle {offered}")),
        check_proxies(list(&status["proxies"]), offered),
    ];
    for base in list(&status["knowledge"]) {
        if let Some(error) = base["build_error"].as_str() {
            let detail = format!("`{}` is stale: {error}", text(&base["name"]));
            findings.push(Finding::warning("knowledge", detail));
        }
    }
    for tool in list(&status["tools"]) {
        if tool["in_service"] == false {
            let detail = format!("`{}` is out of service", text(&tool["name"]));
            findings.push(Finding::warning("tools", detail));
        }
    }
    findings
}

fn check_proxies(proxies: &[Value], offered_bundle: &str) -> Finding {
    const CHECK: &str = "proxies";
    if proxies.is_empty() {
        let detail =
            "none polls this sidecar: their cluster is unreachable, or their token is wrong";
        return Finding::failed(CHECK, detail);
    }
    let behind: Vec<&str> = proxies
        .iter()
        .filter(|proxy| proxy["bundle"] != offered_bundle)
        .map(|proxy| text(&proxy["proxy"]))
        .collect();
    if behind.is_empty() {
        return Finding::ok(CHECK, "all that poll run that bundle");
    }
    let names = behind.join(", ");
    Finding::warning(
        CHECK,
        format!("these run another bundle, and log why: {names}"),
    )
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or_default(Vec::as_slice)
}
