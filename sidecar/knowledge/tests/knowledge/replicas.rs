//! Replicas on a shared folder. The end-to-end tests do the same on a real S3 server.

use serde_json::{Value, json};
use signalbox_knowledge::KnowledgeBase;

use crate::support::{HANDBOOK, Project, eventually, finds, key, serving, write_document};

fn shared_project() -> Project {
    let mut project = Project::new(&HANDBOOK);
    project.config["storage"] = json!({"url": "bucket"});
    project
}

fn follower_config() -> Value {
    json!({"storage": {"url": "bucket", "follow": true}})
}

#[test]
fn a_follower_needs_no_sources_and_loses_what_is_erased() {
    let mut project = shared_project();
    let builder = project.open_on("a").unwrap();
    project.config = follower_config();
    let follower = project.open_on("b").unwrap();
    follower.watch();
    write_document(&follower, "person", "Quillfeather");
    builder.refresh().unwrap();
    eventually(|| finds(&follower, "Quillfeather"));
    assert_eq!(serving(&follower), serving(&builder));

    builder.library().erase(&key("person")).unwrap();
    eventually(|| !finds(&follower, "Quillfeather") && !project.stores("", "Quillfeather"));
}

#[test]
fn a_new_replica_embeds_only_what_changed() {
    let project = shared_project();
    project.open_on("a").unwrap();
    project.write("docs/new.md", "Second");
    assert_eq!(project.library().build().unwrap().embedded, 1);
}

#[test]
fn builders_that_ignore_the_lease_still_lose_no_write() {
    const WRITES_EACH: usize = 4;

    fn write_and_build(project: &Project, replica: &KnowledgeBase, prefix: &str) {
        for n in 0..WRITES_EACH {
            write_document(replica, &format!("{prefix}{n}"), "note");
            // The other replica may have removed it already.
            let _ = std::fs::remove_file(project.path("bucket/handbook/lease.json"));
            replica.refresh().unwrap();
        }
    }

    let mut project = shared_project();
    let a = project.open_on("a").unwrap();
    let b = project.open_on("b").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| write_and_build(&project, &a, "a"));
        scope.spawn(|| write_and_build(&project, &b, "b"));
    });
    project.config = follower_config();
    let follower = project.open_on("c").unwrap();
    assert_eq!(
        follower.current().summary().documents,
        HANDBOOK.len() + 2 * WRITES_EACH
    );
}

#[test]
fn a_damaged_local_copy_is_downloaded_again() {
    let project = shared_project();
    let version = serving(&project.open_on("a").unwrap());
    std::fs::write(project.version_file("a", &version, "chunks.bin"), "junk").unwrap();
    assert_eq!(serving(&project.open_on("a").unwrap()), version);
    assert_eq!(project.library().head().unwrap().revision, 1);
}
