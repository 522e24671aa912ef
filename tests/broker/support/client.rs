//! One blocking Kafka connection. Every reply must answer the oldest open request and decode to
//! its last byte.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use ringmill::wire;

use super::TIMEOUT;

/// Puts the length in front of a request.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as i32).to_be_bytes(), payload].concat()
}

pub struct Client {
    stream: TcpStream,
    next_correlation_id: i32,
    /// The correlation id and version of each request still to be answered.
    open: VecDeque<(i32, i16)>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self {
            stream,
            next_correlation_id: 1,
            open: VecDeque::new(),
        }
    }

    /// Header and body, for a test that frames and writes them itself. A reply is expected.
    pub fn encode<R: Request>(&mut self, request: &R, version: i16) -> Vec<u8> {
        let mut payload = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.next_correlation_id)
            .with_client_id(Some("e2e".into()))
            .encode(&mut payload, R::header_version(version))
            .unwrap();
        request.encode(&mut payload, version).unwrap();
        self.open.push_back((self.next_correlation_id, version));
        self.next_correlation_id += 1;
        payload
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// Sends at the newest version.
    pub fn try_send<R: Request>(&mut self, request: &R) -> io::Result<()> {
        let payload = self.encode(request, R::VERSIONS.max);
        self.write(&frame(&payload))
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) {
        self.try_send(request)
            .expect("the broker takes the request");
    }

    #[track_caller]
    pub fn send_expecting_no_reply<R: Request>(&mut self, request: &R) {
        self.send(request);
        self.open.pop_back();
    }

    fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut payload = vec![0; i32::from_be_bytes(length).try_into().unwrap()];
        self.stream.read_exact(&mut payload)?;
        Ok(payload.into())
    }

    pub fn try_receive<R: Request>(&mut self) -> io::Result<R::Response> {
        let mut payload = self.read_frame()?;
        let (correlation_id, version) = self.open.pop_front().expect("a request is open");
        let header = ResponseHeader::decode(&mut payload, R::Response::header_version(version));
        assert_eq!(
            header.unwrap().correlation_id,
            correlation_id,
            "reply out of order"
        );
        let response = R::Response::decode(&mut payload, version)
            .unwrap_or_else(|error| panic!("API {} v{version}: {error:#}", R::KEY));
        assert!(
            payload.is_empty(),
            "API {} v{version}: bytes after the reply",
            R::KEY
        );
        Ok(response)
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self) -> R::Response {
        self.try_receive::<R>().expect("the broker replies")
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(R::VERSIONS.max, request)
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let payload = self.encode(request, version);
        self.write(&frame(&payload))
            .expect("the broker takes the request");
        self.receive::<R>()
    }

    /// With our own codec, for versions that `kafka-protocol` lacks.
    pub fn try_call_newest<R: wire::Request>(&mut self, request: &R) -> io::Result<R::Response> {
        let (version, mut output) = (*R::VERSIONS.end(), wire::Output::default());
        wire::encode_request(&mut output, 0, version, "e2e", request);
        self.write(&output.bytes)?;
        Ok(
            wire::decode_response::<R>(self.read_frame()?, version, usize::MAX)
                .unwrap()
                .1,
        )
    }

    #[track_caller]
    pub fn call_newest<R: wire::Request>(&mut self, request: &R) -> R::Response {
        self.try_call_newest(request).expect("the broker replies")
    }

    /// Whether the connection stays open and silent for a moment. A slow machine can only turn a
    /// `false` into `true`.
    pub fn stays_silent(&mut self) -> bool {
        self.stream
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        let peeked = self.peek();
        self.stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        peeked == Err(ErrorKind::WouldBlock)
    }

    /// Waits for what the broker does next, and tells whether it hung up without a reply.
    pub fn is_closed(&mut self) -> bool {
        matches!(self.peek(), Ok(0) | Err(ErrorKind::ConnectionReset))
    }

    fn peek(&mut self) -> Result<usize, ErrorKind> {
        loop {
            match self.stream.peek(&mut [0]).map_err(|error| error.kind()) {
                Err(ErrorKind::Interrupted) => {}
                other => return other,
            }
        }
    }
}
