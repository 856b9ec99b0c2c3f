//! The SQL adapter, with one contract for SQLite and a real PostgreSQL.

use std::{
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::json;
use signalbox_tools::Status;
use tempfile::TempDir;

use crate::support::{Running, caller, start};

const SCHEMA: &str =
    "CREATE TABLE orders (id integer PRIMARY KEY, owner text, total real CHECK (total >= 0), note text);
    INSERT INTO orders VALUES (1, 'ann', 9.5, '好'), (2, 'bob', 20, NULL);";
const COUNT_FOR_EVER: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

fn tool(database: &str, name: &str, query: &str, options: &str, more: &str) -> String {
    let parameters = "parameters: {type: object, properties: {id: {}, text: {}}}";
    format!(
        "name: {name}\n{parameters}\nretries: 0\nsql: {{{database}, query: \"{query}\", {options}}}\n{more}"
    )
}

fn tools(database: &str) -> Running {
    let (mine, safe) = ("bind: {owner: user}", "idempotent: true");
    start(&[
        tool(
            database,
            "get",
            "SELECT id, total, note, ':id' AS word FROM orders WHERE id = :id AND owner = :owner;",
            "one: true",
            mine,
        ),
        tool(
            database,
            "find",
            "SELECT id FROM orders WHERE owner = :text -- or :nothing",
            "",
            safe,
        ),
        tool(
            database,
            "set",
            "UPDATE orders SET total = :text WHERE id = :id",
            "write: true",
            "",
        ),
        tool(
            database,
            "add",
            "INSERT INTO orders (id) VALUES (:id) RETURNING id",
            "write: true",
            "",
        ),
        tool(database, "undeclared", "DELETE FROM orders", "", ""),
        tool(
            database,
            "spin",
            &format!("{COUNT_FOR_EVER} SELECT count(*) FROM n"),
            "",
            "idempotent: true\ntimeout_ms: 500",
        ),
        tool(
            database,
            "flood",
            &format!("{COUNT_FOR_EVER} SELECT i FROM n"),
            "",
            "idempotent: true\nresult: {max_bytes: 1000}",
        ),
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
    assert_eq!(
        tools.call("find", json!({})).await.status,
        Status::Unavailable,
        "a missing file is not created"
    );
    rusqlite::Connection::open(tools.project.path().join("tools/shop.db"))
        .unwrap()
        .execute_batch(SCHEMA)
        .unwrap();
    keeps_the_contract(tools).await;
}

struct Postgres(TempDir);

impl Postgres {
    fn start() -> Self {
        let server = Self(TempDir::new().unwrap());
        let folder = server.0.path().display();
        if let Some(user) = server.stand_in_for_root() {
            std::os::unix::fs::chown(server.0.path(), Some(user), None).unwrap();
        }
        server.run(
            "initdb",
            &[
                "-D",
                "data",
                "-U",
                "shop",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ],
        );
        server.run(
            "pg_ctl",
            &[
                "-D",
                "data",
                "-l",
                "log",
                "-o",
                &format!("-F -h '' -k {folder}"),
                "start",
            ],
        );
        server.run(
            "psql",
            &[
                "-h",
                &folder.to_string(),
                "-U",
                "shop",
                "-d",
                "postgres",
                "-c",
                SCHEMA,
            ],
        );
        server
    }

    /// PostgreSQL refuses to run as root.
    fn stand_in_for_root(&self) -> Option<u32> {
        const NOBODY: u32 = 65534;
        [0, NOBODY]
            .contains(&self.0.path().metadata().unwrap().uid())
            .then_some(NOBODY)
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        // Debian keeps the server's programs off the PATH.
        let installed = Path::new("/usr/lib/postgresql")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let path = installed
            .map(|version| version.path().join("bin").join(program))
            .find(|path| path.exists());
        let mut command = Command::new(path.unwrap_or_else(|| PathBuf::from(program)));
        self.stand_in_for_root().map(|user| command.uid(user));
        let Output { status, stderr, .. } = command
            .args(arguments)
            .current_dir(&self.0)
            .output()
            .expect("PostgreSQL must be installed");
        assert!(
            status.success(),
            "{program}: {}",
            String::from_utf8_lossy(&stderr)
        );
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl", &["-D", "data", "-m", "immediate", "stop"]);
    }
}

#[tokio::test]
async fn postgres_keeps_the_contract_with_every_type() {
    let server = Postgres::start();
    let database = format!(
        "postgres: 'postgres://shop@/postgres?host={}'",
        server.0.path().display()
    );
    keeps_the_contract(tools(&database)).await;

    let query = "SELECT :id::date + 1 AS day, 1.50::numeric AS price, :text::text[] AS list, :text::jsonb AS json";
    let tools = start(&[
        tool(&database, "types", query, "one: true", ""),
        tool(
            &database.replace("shop", "nobody"),
            "stranger",
            "SELECT 1",
            "",
            "",
        ),
    ]);
    let list = json!(["a\",b", "\\", null]);
    let outcome = tools
        .call("types", json!({"id": "2027-01-31", "text": list}))
        .await;
    assert_eq!(
        outcome.data,
        json!({"day": "2027-02-01", "price": 1.5, "list": list, "json": list})
    );
    assert_eq!(
        tools.call("types", json!({"id": "soon"})).await.status,
        Status::Rejected
    );
    assert_eq!(
        tools.call("stranger", json!({})).await.status,
        Status::Unauthorized
    );
}
