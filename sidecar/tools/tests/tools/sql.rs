//! The SQL adapter, with one contract for SQLite and a real PostgreSQL.

use serde_json::json;
use signalbox_tools::Status;

use crate::support::{Postgres, Running, caller, start};

const SCHEMA: &str = "
    CREATE TABLE orders (
        id integer PRIMARY KEY, owner text, total real CHECK (total >= 0), note text
    );
    INSERT INTO orders VALUES (1, 'ann', 9.5, '好'), (2, 'bob', 20, NULL);";
const COUNT_FOR_EVER: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

/// `options` go inside the `sql:` section, and `more` after it.
fn tool(database: &str, name: &str, query: &str, options: &str, more: &str) -> String {
    format!(
        "name: {name}\nretries: 0\n\
             parameters: {{type: object, properties: {{id: {{}}, text: {{}}}}}}\n\
             sql: {{{database}, query: \"{query}\", {options}}}\n{more}"
    )
}

fn tools(database: &str) -> Running {
    let get = "SELECT id, total, note, ':id' AS word FROM orders \
               WHERE id = :id AND owner = :owner;";
    let find = "SELECT id FROM orders WHERE owner = :text -- or :nothing";
    let set = "UPDATE orders SET total = :text WHERE id = :id";
    let add = "INSERT INTO orders (id) VALUES (:id) RETURNING id";
    let spin = format!("{COUNT_FOR_EVER} SELECT count(*) FROM n");
    let flood = format!("{COUNT_FOR_EVER} SELECT i FROM n");
    let short_timeout = "idempotent: true\ntimeout_ms: 500";
    let small_result = "idempotent: true\nresult: {max_bytes: 1000}";
    start(&[
        tool(database, "get", get, "one: true", "bind: {owner: user}"),
        tool(database, "find", find, "", "idempotent: true"),
        tool(database, "set", set, "write: true", ""),
        tool(database, "add", add, "write: true", ""),
        tool(database, "undeclared", "DELETE FROM orders", "", ""),
        tool(database, "spin", &spin, "", short_timeout),
        tool(database, "flood", &flood, "", small_result),
    ])
}

async fn keeps_the_contract(tools: Running) {
    let ann = caller("acme", "ann");
    let call = async |name, arguments| tools.call_as(&ann, name, arguments).await;
    assert_eq!(
        call("get", json!({"id": 1})).await.data,
        json!({"id": 1, "total": 9.5, "note": "好", "word": ":id"})
    );
    assert_eq!(
        call("get", json!({"id": 2})).await.status,
        Status::NotFound,
        "that order is Bob's"
    );
    assert_eq!(
        call("find", json!({"text": "ann' OR '1' = '1"})).await.data,
        json!([])
    );
    assert_eq!(call("undeclared", json!({})).await.status, Status::Failed);
    assert_eq!(
        call("set", json!({"id": 1, "text": -1})).await.status,
        Status::Rejected
    );
    assert_eq!(
        call("set", json!({"id": 1, "text": 2.5})).await.data,
        json!({"rows_affected": 1})
    );
    assert_eq!(call("add", json!({"id": 3})).await.data, json!([{"id": 3}]));
    assert_eq!(call("add", json!({"id": 3})).await.status, Status::Rejected);
    assert_eq!(call("spin", json!({})).await.status, Status::Timeout);
    assert_eq!(call("flood", json!({})).await.status, Status::TooLarge);
    assert_eq!(call("get", json!({"id": 1})).await.data["total"], 2.5);
}

#[tokio::test]
async fn sqlite_keeps_the_contract() {
    let tools = tools("sqlite: shop.db");
    let outcome = tools.call("find", json!({})).await;
    assert_eq!(
        outcome.status,
        Status::Unavailable,
        "a missing file is not created"
    );
    rusqlite::Connection::open(tools.project.path().join("tools/shop.db"))
        .unwrap()
        .execute_batch(SCHEMA)
        .unwrap();
    keeps_the_contract(tools).await;
}

#[tokio::test]
async fn postgres_keeps_the_contract_with_every_type() {
    let server = Postgres::start(SCHEMA);
    let database = format!("postgres: '{}'", server.url("shop"));
    keeps_the_contract(tools(&database)).await;

    let query = "SELECT :id::date + 1 AS day, 1.50::numeric AS price, \
                 :text::text[] AS list, :text::jsonb AS json";
    let as_stranger = format!("postgres: '{}'", server.url("nobody"));
    let tools = start(&[
        tool(&database, "types", query, "one: true", ""),
        tool(&as_stranger, "stranger", "SELECT 1", "", ""),
    ]);
    let list = json!(["a\",b", "\\", null]);
    let outcome = tools
        .call("types", json!({"id": "2027-01-31", "text": list}))
        .await;
    let row = json!({"day": "2027-02-01", "price": 1.5, "list": list, "json": list});
    assert_eq!(outcome.data, row);
    let outcome = tools.call("types", json!({"id": "soon"})).await;
    assert_eq!(outcome.status, Status::Rejected);
    let outcome = tools.call("stranger", json!({})).await;
    assert_eq!(outcome.status, Status::Unauthorized);
}
