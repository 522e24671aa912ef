//! One client connection. Replies leave in the order of their requests.
//!
//! Consecutive Produce requests are pipelined: each is appended as soon as it is
//! read, and many wait for the disk at once. Any other request first waits for
//! all before it to be answered.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context as TaskContext, Poll};
use std::time::{Duration, Instant};

use super::api::produce::{self, PendingProduce};
use super::connection::login_timeout;
use super::context::Context;
use super::frames::{Frame, Frames};
use super::reply::Encoded;
use super::{Fault, dispatch};
use crate::io::{Event, Part, Permit, Sender, Socket, now, race, timeout};
use crate::metrics::{self, Counter, Stage};
use crate::shard::{ConnectionSlot, ShardId};
use crate::wire::messages::{FetchRequest, ProduceRequest, ShareFetchRequest};
use crate::wire::{Output, Request, RequestHeader};

/// Requests read and not yet answered, for one connection.
const IN_FLIGHT_MAX: usize = 1024;
/// A larger buffer of Produce replies is not kept between sends.
const OUTPUT_KEPT_BYTES: usize = 8 << 10;
const NEXT_FETCH_WAIT: Duration = Duration::from_millis(20);

enum Pending {
    Produce(PendingProduce),
    Ready(Encoded),
}

#[derive(Default)]
struct Pipeline {
    queue: RefCell<VecDeque<Pending>>,
    /// Counts the queue, and replies being sent.
    in_flight: Cell<usize>,
    answered: Event,
    has_spliced: Cell<bool>,
}

impl Pipeline {
    fn push(&self, pending: Pending) {
        self.queue.borrow_mut().push_back(pending);
        self.in_flight.update(|count| count + 1);
    }

    async fn until_at_most(&self, count: usize) {
        self.answered.until(|| self.in_flight.get() <= count).await;
    }

    /// An empty queue needs no waker: this is polled after the reader, in the same task.
    fn poll_front(&self, cx: &mut TaskContext<'_>) -> Poll<Pending> {
        let is_ready = |pending: &mut Pending| match pending {
            Pending::Produce(produce) => produce.poll_committed(cx).is_ready(),
            Pending::Ready(_) => true,
        };
        self.queue
            .borrow_mut()
            .pop_front_if(is_ready)
            .map_or(Poll::Pending, Poll::Ready)
    }
}

/// Serves requests until the connection ends, or is better off on the shard returned.
pub(super) async fn serve(
    context: &Context<'_>,
    (slot, socket): (&ConnectionSlot, &Socket),
    frames: &mut Frames<'_>,
    login_deadline: Instant,
) -> Result<Option<ShardId>, Fault> {
    let pipeline = Pipeline::default();
    let read = async {
        let outcome = read_requests(context, (slot, socket), frames, &pipeline).await;
        // What was read before the end, or before a bad request, is still answered.
        pipeline.until_at_most(0).await;
        outcome
    };
    let outcome = {
        let talk = std::pin::pin!(race(read, write_replies(context, socket, &pipeline)));
        race(
            context.timed(talk),
            login_timeout(login_deadline, || context.has_logged_in()),
        )
        .await
    };
    // Appends under way still use the memory that was reserved for them.
    (pipeline.queue.borrow_mut()).retain(|pending| matches!(pending, Pending::Produce(_)));
    if !pipeline.queue.borrow().is_empty() {
        socket.hang_up();
    }
    while !pipeline.queue.borrow().is_empty() {
        poll_fn(|cx| pipeline.poll_front(cx)).await;
    }
    outcome
}

/// A consumer has done so by the time it asks again.
async fn has_taken_its_replies(socket: &Socket) -> bool {
    timeout(NEXT_FETCH_WAIT, socket.readable()).await;
    socket.is_all_delivered()
}

async fn read_requests(
    context: &Context<'_>,
    (slot, socket): (&ConnectionSlot, &Socket),
    frames: &mut Frames<'_>,
    pipeline: &Pipeline,
) -> Result<Option<ShardId>, Fault> {
    loop {
        context.check_login()?;
        pipeline.until_at_most(IN_FLIGHT_MAX - 1).await;
        context.until_unmuted().await;
        if let Some(to) = slot.better_shard() {
            pipeline.until_at_most(0).await;
            if !pipeline.has_spliced.get() || has_taken_its_replies(socket).await {
                return Ok(Some(to));
            }
        }
        frames.is_unauthenticated = !context.is_logged_in();
        let stop = async {
            slot.stopping().await;
            Ok(None)
        };
        let Some(mut frame) = race(stop, frames.next()).await? else {
            return Ok(None);
        };
        if context.awaits_bare_message() {
            let reply = Box::pin(answer_bare_message(context, frame)).await;
            reply
                .into_iter()
                .for_each(|it| pipeline.push(Pending::Ready(it)));
            continue;
        }
        metrics::add(Counter::Requests, 1);
        let header = RequestHeader::peek(&frame.bytes).map_err(|cause| Fault::Malformed {
            api: "Kafka",
            cause,
        })?;
        context.admit(header.api_key)?;
        let is_produce = header.api_key == ProduceRequest::KEY;
        if !is_produce {
            if ![FetchRequest::KEY, ShareFetchRequest::KEY].contains(&header.api_key) {
                frame.copy_out();
            }

            pipeline.until_at_most(0).await;
        }
        // Decoding takes memory that cannot be known before.
        frame.memory.budget().until_not_overdrawn().await;
        if is_produce {
            let received = produce::decode(context, header, frame)?;
            pipeline.push(Pending::Produce(produce::start(context, received).await));
        } else {
            let reply = dispatch::answer(context, header, frame).await?;
            pipeline.push(Pending::Ready(reply));
        }
    }
}

/// In this form of SASL a failure has no reply: the connection just closes.
async fn answer_bare_message(context: &Context<'_>, frame: Frame) -> Option<Encoded> {
    let reply = context.authenticate(&frame.bytes).await.ok()?;
    let framed = [&(reply.len() as u32).to_be_bytes(), reply.as_bytes()].concat();
    Some(Encoded {
        parts: vec![Part::Heap(framed.into())],
        memory: frame.memory,
    })
}

/// Returns only on a fault. All Produce replies that are ready together go in one write.
async fn write_replies<T>(
    context: &Context<'_>,
    socket: &Socket,
    pipeline: &Pipeline,
) -> Result<T, Fault> {
    let shard = context.shard;
    let mut sender = Sender::new(
        socket,
        &shard.splicer,
        shard.settings().connection_stall_max,
    );
    let mut output = Output::default();
    let mut produced: Vec<(Option<Instant>, Permit)> = Vec::new();
    loop {
        let mut next = poll_fn(|cx| pipeline.poll_front(cx)).await;
        let last = loop {
            match next {
                Pending::Ready(encoded) => break Ok(Some(encoded)),
                Pending::Produce(produce) => {
                    match (produce.completed_at, produce.finish(context, &mut output)) {
                        (completed_at, Ok(memory)) => produced.push((completed_at, memory)),
                        (_, Err(fault)) => break Err(fault),
                    }
                }
            }
            match poll_fn(|cx| Poll::Ready(pipeline.poll_front(cx))).await {
                Poll::Ready(pending) => next = pending,
                Poll::Pending => break Ok(None),
            }
        };
        sender.send_bytes(&output.bytes).await?;
        output.bytes.clear();
        output.bytes.shrink_to(OUTPUT_KEPT_BYTES);
        let (mut answered, sent_at) = (produced.len(), now());
        for completed_at in produced
            .drain(..)
            .filter_map(|(completed_at, _)| completed_at)
        {
            metrics::time(Stage::Reply, completed_at, sent_at);
        }
        if let Some(Encoded {
            parts,
            memory: _memory,
        }) = last?
        {
            sender.send_parts(parts).await?;
            answered += 1;
        }
        pipeline.has_spliced.set(sender.has_loans());
        pipeline.in_flight.update(|count| count - answered);
        pipeline.answered.notify();
    }
}
