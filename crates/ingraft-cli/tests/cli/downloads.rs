//! Downloads, from a server on the loopback address.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use super::Sandbox;

/// Starts a server that sends what `reply` gives for a path, and returns its address.
pub fn start_server(reply: impl Fn(&str) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            stream.write_all(&reply(&request[0].split(' ').nth(1).unwrap()[1..])).unwrap();
        }
    });
    address
}

fn create_response(body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn read_reddit_fixture() -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../ingraft/tests/files/reddit.zip"))
        .unwrap()
}

#[test]
fn dataset_is_downloaded_once() {
    let mut scratch = Sandbox::new();
    let offline = std::mem::replace(
        &mut scratch.1,
        start_server(|_| create_response(&read_reddit_fixture())),
    );
    assert!(scratch.run_successfully("data info reddit").contains("6 nodes"));
    scratch.1 = offline;
    assert!(scratch.run_successfully("data fetch reddit").trim().ends_with("ingraft/reddit"));
    assert_eq!(scratch.read_file("ingraft/reddit/reddit.zip"), read_reddit_fixture());
}

#[test]
fn dataset_name_never_shadows_a_local_graph() {
    let mut scratch = Sandbox::new();
    scratch.1 = start_server(|_| create_response(&read_reddit_fixture()));
    scratch.run_successfully("train g.npz --method supervised --epochs 2 --out reddit");
    assert!(scratch.run_successfully("data info reddit").contains("6 nodes"));
    let mut command_in_cache = scratch.create_command("data info reddit");
    command_in_cache.current_dir(scratch.0.path().join("ingraft"));
    assert!(command_in_cache.output().unwrap().status.success());

    scratch.run_successfully("data convert g.npz --out flickr");
    assert!(scratch.run_successfully("data info ./flickr").contains("200 nodes"));
    let is_refused = || {
        let (status, _, error) = scratch.run_command("data info flickr");
        status == 2 && error.contains("give ./flickr")
    };
    assert!(is_refused());
    fs::write(scratch.0.path().join("flickr/edges.csv"), "").unwrap();
    assert!(is_refused());
}

#[test]
fn invalid_download_is_rejected_and_not_cached() {
    let page = create_response(b"<!doctype html><title>Sign in</title>");
    for (name, reply, cause) in [
        ("polblogs", Vec::new(), "could not download polblogs.npz"),
        ("polblogs", b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".to_vec(), "404"),
        ("polblogs", page.clone(), "wrong checksum"),
        ("reddit", page, "not a complete archive"),
        (
            "reddit",
            create_response(&read_reddit_fixture())[..300].to_vec(),
            "could not download reddit.zip",
        ),
    ] {
        let mut scratch = Sandbox::new();
        scratch.1 = start_server(move |_| reply.clone());
        let (status, _, error) = scratch.run_command(&format!("data info {name}"));
        let names_both = error.contains(&scratch.1) && error.contains(&format!("ingraft/{name}: "));
        assert!(status == 1 && names_both && error.contains(cause), "{error}");
        assert_eq!(scratch.list_directory("."), ["g.npz"]);
    }
}

#[test]
#[ignore = "needs INGRAFT_DATA"]
fn real_files_match_pinned_checksums() {
    let (mut scratch, root) = (Sandbox::new(), std::env::var("INGRAFT_DATA").unwrap());
    scratch.1 =
        start_server(move |path| create_response(&fs::read(Path::new(&root).join(path)).unwrap()));
    scratch.run_successfully("data fetch cora citeseer pubmed dblp blogcatalog flickr polblogs");
    assert!(scratch.run_successfully("data info cora").contains("2708 nodes"));
}
