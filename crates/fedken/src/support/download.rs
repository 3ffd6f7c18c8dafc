//! Downloads that go on where they stopped.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use super::files;
use crate::support::monitor::Monitor;
use crate::{Error, Event, Result};

/// Adds what `path` still lacks. It gives `false` if the server has no such file, or will not give it.
pub fn download(address: &str, path: &Path, monitor: &Monitor) -> Result<bool> {
    let failed = |error: &dyn std::fmt::Display| {
        Error::system(format!("cannot download {address} ({error}); the same command goes on from here"))
    };
    let patience = Some(Duration::from_secs(60));
    // The system's certificates, since hospitals and factories often have an authority of their own.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    let agent: ureq::Agent = config.timeout_connect(patience).timeout_recv_response(patience).build().into();
    // Ranges count the bytes as they are stored, so no compression may be added on the way.
    let request = || agent.get(address).header("Accept-Encoding", "identity");
    let response = match path.metadata().map_or(0, |metadata| metadata.len()) {
        0 => request().call(),
        have => match request().header("Range", format!("bytes={have}-")).call() {
            Err(ureq::Error::StatusCode(416)) => request().call(),
            response => response,
        },
    };
    let response = match response {
        Err(ureq::Error::StatusCode(401 | 403 | 404)) => return Ok(false),
        response => response.map_err(|error| failed(&error))?,
    };
    let resumed = response.status() == 206;
    let file = OpenOptions::new().create(true).write(true).append(resumed).truncate(!resumed).open(path);
    let mut file = file.map_err(|error| Error::io("write", path, &error))?;

    monitor
        .stage(&format!("{} (kB)", files::name(path)), response.body().content_length().unwrap_or(0) as usize / 1000);
    let (mut body, mut buffer, mut total) = (response.into_body().into_reader(), vec![0; 1 << 16], 0);
    loop {
        monitor.check_stop()?;
        let read = body.read(&mut buffer).map_err(|error| failed(&error))?;
        if read == 0 {
            return Ok(true);
        }
        file.write_all(&buffer[..read]).map_err(|error| Error::io("write", path, &error))?;
        monitor.emit(Event::Advanced((total + read as u64) / 1000 - total / 1000));
        total += read as u64;
    }
}
