//! Replicas on a shared folder. The end-to-end tests do the same on a real S3 server.

use serde_json::json;
use signalbox_knowledge::{DocKey, Source};

use crate::{HANDBOOK, Project, eventually, holds, row};

fn shared() -> Project {
    let mut project = Project::new(&HANDBOOK);
    project.config["storage"] = json!({"url": "bucket"});
    project
}

#[test]
fn a_follower_needs_no_sources_and_loses_what_is_erased() {
    let mut project = shared();
    let builder = project.open_on("a").unwrap();
    project.config = json!({"storage": {"url": "bucket", "follow": true}});
    let follower = project.open_on("b").unwrap();
    follower.watch();
    follower
        .library()
        .upsert(
            vec![row(json!({"id": "person", "text": "Quillfeather"}))],
            &Source::default(),
        )
        .unwrap();
    builder.refresh().unwrap();
    eventually(|| holds(&follower, "Quillfeather"));
    assert_eq!(follower.current().version(), builder.current().version());

    builder
        .library()
        .erase(&DocKey {
            tenant: None,
            id: "person".into(),
        })
        .unwrap();
    eventually(|| !holds(&follower, "Quillfeather") && !project.stores("", "Quillfeather"));
}

#[test]
fn a_new_replica_embeds_only_what_changed() {
    let project = shared();
    project.open_on("a").unwrap();
    project.write("docs/new.md", "Second");
    assert_eq!(project.library().build().unwrap().embedded, 1);
}

#[test]
fn builders_that_ignore_the_lease_still_lose_no_write() {
    let project = shared();
    let replicas = ["a", "b"].map(|state| project.open_on(state).unwrap());
    std::thread::scope(|scope| {
        for (name, replica) in ["a", "b"].iter().zip(&replicas) {
            let project = &project;
            scope.spawn(move || {
                for n in 0..4 {
                    let document = row(json!({"id": format!("{name}{n}"), "text": "note"}));
                    replica
                        .library()
                        .upsert(vec![document], &Source::default())
                        .unwrap();
                    let _ = std::fs::remove_file(project.path("bucket/handbook/lease.json"));
                    replica.refresh().unwrap();
                }
            });
        }
    });
    let mut follower = project;
    follower.config = json!({"storage": {"url": "bucket", "follow": true}});
    assert_eq!(
        follower.open_on("c").unwrap().current().summary().documents,
        3 + 8
    );
}

#[test]
fn a_damaged_local_copy_is_downloaded_again() {
    let project = shared();
    let version = project.open_on("a").unwrap().current().version().to_owned();
    std::fs::write(
        project
            .files("a")
            .iter()
            .find(|path| path.ends_with("chunks.bin"))
            .unwrap(),
        "junk",
    )
    .unwrap();
    assert_eq!(project.open_on("a").unwrap().current().version(), version);
    assert_eq!(project.library().head().unwrap().revision, 1);
}
