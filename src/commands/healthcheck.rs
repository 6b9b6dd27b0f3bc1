//! `idemtoken healthcheck`, for images without curl.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpStream},
};

use anyhow::{Context, bail};

use crate::settings::Settings;

pub fn healthcheck(settings: &Settings) -> anyhow::Result<()> {
    let mut address = settings.server.listen;
    if address.ip().is_unspecified() {
        // `[::]` takes IPv4 too.
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let timeout = settings.store.timeout * 2;
    let ask = || -> io::Result<String> {
        let mut stream = TcpStream::connect_timeout(&address, timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        let mut status_line = String::new();
        BufReader::new(stream).read_line(&mut status_line)?;
        Ok(status_line)
    };
    let line = ask().with_context(|| {
        format!("{address} does not answer (if the service has its port from a file, give healthcheck the same --config)")
    })?;
    if line.split(' ').nth(1) != Some("200") {
        bail!("{address} is not ready: {}", line.trim());
    }
    Ok(())
}
