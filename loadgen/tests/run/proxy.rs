//! A broker behind a proxy that lets a test answer one kind of request.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use ringmill::wire::{self, Output, Request, RequestHeader};

use crate::harness::{Broker, call, read_frame, scratch_dir};

/// The way past the proxy.
pub struct Behind {
    address: String,
    version: i16,
}

impl Behind {
    /// In the version that the client used.
    pub fn pass<R: Request>(&self, request: &R) -> R::Response {
        self.call(self.version, request)
    }

    pub fn call<R: Request>(&self, version: i16, request: &R) -> R::Response {
        call(&self.address, version, request)
    }
}

/// Returns the address for clients. Where `answer` gives `None`, the connection is closed.
pub fn start<R: Request>(
    answer: impl Fn(R, &Behind) -> Option<R::Response> + Send + Sync + 'static,
) -> (String, Broker) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let broker = Broker::start_in(scratch_dir(), &format!("--advertise {address}"));
    let (behind, answer) = (broker.address.clone(), Arc::new(answer));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (behind, answer) = (behind.clone(), Arc::clone(&answer));
            thread::spawn(move || relay(client, &behind, &*answer));
        }
    });
    (address, broker)
}

fn relay<R: Request>(
    mut client: TcpStream,
    address: &str,
    answer: &impl Fn(R, &Behind) -> Option<R::Response>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(address)?;
    client.set_nodelay(true)?;
    loop {
        let request = read_frame(&mut client)?;
        let header = RequestHeader::peek(&request[4..]).unwrap();
        if header.api_key != R::KEY {
            broker.write_all(&request)?;
            client.write_all(&read_frame(&mut broker)?)?;
            continue;
        }
        let (address, version) = (address.to_owned(), header.api_version);
        let frame = request[4..].to_vec().into();
        let request = wire::decode_request(&frame, usize::MAX).unwrap();
        let Some(response) = answer(request.body, &Behind { address, version }) else {
            return Ok(());
        };
        let mut out = Output::default();
        wire::encode_response::<R>(&mut out, header.correlation_id, version, &response);
        client.write_all(&out.bytes)?;
    }
}
