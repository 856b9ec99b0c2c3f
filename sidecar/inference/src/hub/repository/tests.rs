use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use super::Repository;

/// A repository that is cached in `folder`, on a hub that holds these `paths`.
fn repository(folder: &Path, paths: &'static [&str]) -> Repository<'static> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let status = if paths.contains(&path) { 200 } else { 404 };
            write!(stream, "HTTP/1.1 {status} \r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    Repository {
        name: "owner/name",
        url,
        folder: folder.to_owned(),
    }
}

#[test]
fn only_a_hub_that_has_the_model_is_believed_about_what_it_lacks() {
    let cache = tempfile::tempdir().unwrap();
    let folder = cache.path();

    let wrong_hub = repository(folder, &[]);
    let error = wrong_hub.fetch("model.onnx").unwrap_err();
    assert!(error.to_string().contains("HF_ENDPOINT"));

    let right_hub = repository(folder, &["/tokenizer.json", "/model.onnx"]);
    let model = right_hub.fetch("model.onnx").unwrap();
    assert_eq!(model, Some(folder.join("model.onnx")));
    assert_eq!(right_hub.fetch("extra.json").unwrap(), None);

    let later_hub = repository(folder, &["/extra.json"]);
    assert_eq!(later_hub.fetch("extra.json").unwrap(), None);
}
