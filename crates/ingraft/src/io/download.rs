//! Fetches a data set's files, checks them, and moves them into the cache together.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::TlsConfig;

use super::{Parsed, Staging, require};
use crate::error::InFile;
use crate::graph::{encode_hex, limits};
use crate::{Error, Progress, Result};

/// The bytes in one progress step.
const STEP_BYTES: u64 = 1 << 16;
/// The timeout for connecting, and for each read.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for one complete file.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(3 * 3600);

/// A file's name, and its SHA-256 if one is known.
pub(super) type ExpectedFile = (String, Option<&'static str>);

fn create_agent(idle_timeout: Duration) -> Agent {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, and these files are public")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    Agent::config_builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build())
        .timeout_connect(Some(idle_timeout))
        .timeout_per_read(Some(idle_timeout))
        .timeout_global(Some(TOTAL_TIMEOUT))
        .build()
        .new_agent()
}

/// The content at `url`, in a file that has no name, so that an interrupt leaves nothing behind.
fn fetch_file(agent: &Agent, url: &str, sha256: Option<&str>, progress: &Progress) -> Parsed<File> {
    let (mut response, mut file) = (agent.get(url).call()?, tempfile::tempfile()?);
    let length = response.body().content_length().unwrap_or(0);
    require!(length <= limits::ARRAY_BYTES as u64, "it exceeds the limit of 8 GiB");
    let mut body = response.body_mut().as_reader().take(limits::ARRAY_BYTES as u64);
    for step in progress.steps(length.div_ceil(STEP_BYTES) as usize) {
        step?;
        io::copy(&mut body.by_ref().take(STEP_BYTES), &mut file)?;
    }
    io::copy(&mut body, &mut file)?;
    file.rewind()?;
    if let Some(sha256) = sha256 {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        require!(
            encode_hex(&Sha256::digest(bytes)) == sha256,
            "the response has the wrong checksum"
        );
    } else {
        require!(zip::ZipArchive::new(&mut file).is_ok(), "the response is not a complete archive");
    }
    file.rewind()?;
    Ok(file)
}

/// Puts all of `files` from the directory at `origin` into `directory`, or none.
pub(super) fn download_files(
    origin: &str,
    files: &[ExpectedFile],
    directory: &Path,
    progress: &Progress,
) -> Result<()> {
    let (agent, mut fetched) = (create_agent(IDLE_TIMEOUT), Vec::new());
    for (name, sha256) in files {
        let progress = progress.with_stage(&format!("downloading {name}"));
        fetched.push(match fetch_file(&agent, &format!("{origin}/{name}"), *sha256, &progress) {
            Ok(file) => file,
            Err(error) if matches!(error.downcast_ref(), Some(Error::Cancelled)) => {
                return Err(Error::Cancelled);
            }
            Err(error) => {
                let names = Vec::from_iter(files.iter().map(|file| file.0.as_str())).join(", ");
                let advice = format!("put {names} from {origin}/ into this directory");
                return Err(format!("could not download {name} ({error}); {advice}"))
                    .in_file(directory);
            }
        });
    }
    let mut staging = Staging::new(directory)?;
    for ((name, _), mut file) in files.iter().zip(fetched) {
        staging.write_file(name.as_ref(), |writer| io::copy(&mut file, writer).map(drop))?;
    }
    staging.commit_new()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn stalled_body_times_out() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/graph.npz", listener.local_addr().unwrap());
        let (finish, finished) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npartial").unwrap();
            // Without an idle timeout, the client sees the connection close instead.
            let _ = finished.recv_timeout(Duration::from_secs(20));
        });
        let agent = create_agent(Duration::from_millis(500));
        let error = fetch_file(&agent, &url, None, &Progress::default()).unwrap_err();
        assert!(error.to_string().contains("timeout"), "{error}");
        drop(finish);
    }
}
