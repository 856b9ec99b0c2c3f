//! OpenAPI documents become tools whose calls arrive as the document says.

use serde_json::{Value, json};
use signalbox_files::YamlFile;
use signalbox_tools::Status;
use signalbox_tools::operate::{ImportOptions, import_openapi};

use crate::support::{Backend, Running, start};

pub fn shop_document() -> Value {
    YamlFile::new("shop.yaml", include_str!("shop.openapi.yaml"))
        .parse()
        .unwrap()
}

pub fn imported(server: &str, source: Option<String>) -> Running {
    let options = ImportOptions {
        server: Some(format!("{server}/v1/")),
        source,
        ..ImportOptions::default()
    };
    let tools = import_openapi(&shop_document(), &options).unwrap();
    start(
        &tools
            .into_iter()
            .map(|tool| tool.descriptor.unwrap().to_string())
            .collect::<Vec<_>>(),
    )
}

fn order(zip: Value, leaf: Value) -> Value {
    json!({
        "customer": {"address": {"zip": zip}},
        "kit": {"sku": "a", "parts": [{"sku": "b", "parts": [{"sku": leaf}]}]},
        "note": null,
    })
}

#[tokio::test]
async fn chained_and_recursive_references_keep_their_whole_schema() {
    let backend = Backend::counting().await;
    let tools = imported(&backend.url, None);
    let outcome = tools
        .call("createOrder", order(json!("0150"), json!("c")))
        .await;
    assert!(outcome.is_ok());
    assert_eq!(backend.last().json(), order(json!("0150"), json!("c")));
    let faults = [
        (order(json!(150), json!("c")), "customer.address.zip"),
        (order(json!("0150"), json!(3)), "kit.parts.0.parts.0.sku"),
        (json!({"customer": {}, "total": 0}), "total"),
        (json!({"customer": {}, "id": "set by the server"}), "id"),
    ];
    for (arguments, argument) in faults {
        let outcome = tools.call("createOrder", arguments).await;
        assert_eq!(outcome.status, Status::InvalidArguments);
        assert_eq!(outcome.data["details"][0]["argument"], json!(argument));
    }
}

#[tokio::test]
async fn parameters_are_written_in_their_style() {
    let backend = Backend::counting().await;
    let tools = imported(&backend.url, None);
    let arguments = json!({
        "id": "a/b?c",
        "id_2": 7,
        "tags": ["x", "y"],
        "fields": ["p", "q"],
        "filter": {"state": "new"},
        "X-Trace": "t",
    });
    assert!(tools.call("get_orders_id", arguments).await.is_ok());
    assert_eq!(
        backend.last().uri,
        "/v1/orders/a%2Fb%3Fc?fields=p%2Cq&filter%5Bstate%5D=new&id=7&tags=x&tags=y"
    );
    assert_eq!(backend.last().header("x-trace"), "t");
    let registry = tools.executor.registry();
    assert!(
        registry.get("get_orders_id").unwrap().is_idempotent()
            && !registry.get("createOrder").unwrap().is_idempotent()
    );
}

#[tokio::test]
async fn bodies_are_written_in_their_media_type() {
    let backend = Backend::counting().await;
    let tools = imported(&backend.url, None);
    let sent = async |tool, arguments| {
        assert!(tools.call(tool, arguments).await.is_ok());
        (
            backend.last().header("content-type").to_owned(),
            backend.last().body,
        )
    };
    assert_eq!(
        sent("sign_in", json!({"user": "a&b"})).await,
        (
            "application/x-www-form-urlencoded".into(),
            "user=a%26b".into()
        )
    );
    assert_eq!(
        sent("putTags", json!({"id": "1", "body": ["a"]})).await,
        ("application/json".into(), "[\"a\"]".into())
    );
    assert_eq!(
        sent("cancel", json!({"id": "1"})).await,
        (String::new(), String::new())
    );
    let (media_type, body) = sent("upload", json!({"scan": "text"})).await;
    let boundary = media_type
        .strip_prefix("multipart/form-data; boundary=")
        .unwrap();
    let part = "Content-Disposition: form-data; name=\"scan\"; filename=\"scan\"\r\n\r\ntext";
    assert_eq!(
        body,
        format!("--{boundary}\r\n{part}\r\n--{boundary}--\r\n")
    );
}

#[test]
fn an_operation_that_cannot_be_imported_spoils_no_other() {
    let mut document = shop_document();
    document["components"]["schemas"]["Zip"] = json!({"$ref": "other.yaml#/Zip"});
    let tools = import_openapi(&document, &ImportOptions::default()).unwrap();
    let failed: Vec<_> = tools
        .iter()
        .filter_map(|tool| tool.descriptor.as_ref().err())
        .collect();
    assert_eq!(tools.len(), 6);
    assert_eq!(
        failed,
        vec![
            &"`other.yaml#/Zip` is in another file; bundle the document into one first".to_owned()
        ]
    );
    assert!(import_openapi(&json!({"swagger": "2.0"}), &ImportOptions::default()).is_err());
}
