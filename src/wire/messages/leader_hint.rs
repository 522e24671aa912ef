//! How Produce and Fetch point a client at a partition's new leader (KIP-951).

messages! {
    struct LeaderIdAndEpoch {
        leader_id: i32 [0..] = -1,
        leader_epoch: i32 [0..] = -1,
    }

    struct NodeEndpoint {
        node_id: i32 [0..],
        host: String [0..],
        port: i32 [0..],
        rack: Option<String> [0.., null 0..],
    }
}
