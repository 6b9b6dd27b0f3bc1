//! `relay PORT SERVER_PORT` passes connections on to a server on loopback, and adds a millisecond to each round trip.
//! As on a real network, what is sent meanwhile does not queue behind that.

use std::{
    env,
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

const DELAY: Duration = Duration::from_millis(1);

fn main() -> io::Result<()> {
    let port = |position| env::args().nth(position)?.parse::<u16>().ok();
    let (own_port, server_port) = port(1).zip(port(2)).expect("two ports");
    for client in TcpListener::bind((Ipv4Addr::LOCALHOST, own_port))?.incoming() {
        let client = client?;
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        pass_on_late(client.try_clone()?, server.try_clone()?);
        pass_on(server, client);
    }
    Ok(())
}

fn pass_on(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both)
    });
}

fn pass_on_late(mut from: TcpStream, mut to: TcpStream) {
    let (sender, on_their_way) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let due = Instant::now() + DELAY;
            sender.send((due, buffer[..count].to_vec())).ok();
        }
    });
    thread::spawn(move || {
        for (due, bytes) in on_their_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
}
