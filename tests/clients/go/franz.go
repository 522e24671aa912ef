package main

import (
	"context"
	"log"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzClient struct{}

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func (franzClient) produce(r request) ([]int64, error) {
	producer, err := r.connect(
		kgo.ProducerBatchCompression(franzCodecs[r.Codec]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	var sent []*kgo.Record
	for _, item := range r.Records {
		next := &kgo.Record{Topic: r.Topic, Partition: item.Partition, Key: item.Key, Value: item.Value}
		for _, h := range item.Headers {
			next.Headers = append(next.Headers, kgo.RecordHeader(h))
		}
		sent = append(sent, next)
	}
	err = producer.ProduceSync(context.Background(), sent...).FirstErr()
	var offsets []int64
	for _, item := range sent {
		offsets = append(offsets, item.Offset)
	}
	return offsets, err
}

// consume needs every partition to hold a record, since it learns each end from a fetch.
func (franzClient) consume(r request) ([]record, error) {
	committed, level := r.Isolation == "read_committed", kgo.ReadUncommitted()
	if committed {
		level = kgo.ReadCommitted()
	}
	consumer, err := r.connect(
		kgo.ConsumeTopics(r.Topic),
		kgo.FetchIsolationLevel(level),
		// A transaction's marker may be the last record.
		kgo.KeepControlRecords(),
	)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	var records []record
	for finished := int32(0); finished < r.Partitions; {
		fetches := consumer.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			end := p.HighWatermark
			if committed {
				end = p.LastStableOffset
			}
			for _, item := range p.Records {
				headers := []header{}
				for _, h := range item.Headers {
					headers = append(headers, header(h))
				}
				if !item.Attrs.IsControl() {
					records = append(records, record{item.Partition, item.Offset, item.Key, item.Value, headers})
				}
				if item.Offset+1 == end {
					finished++
				}
			}
		})
	}
	return records, nil
}

func (franzClient) member(ctx context.Context, s settings) error {
	consumer, err := kgo.NewClient(franzMemberOptions(s)...)
	if err != nil {
		return err
	}
	defer consumer.CloseAllowingRebalance()
	for ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		fetches.EachError(func(topic string, partition int32, err error) { log.Println(topic, partition, err) })
		fetches.EachRecord(func(r *kgo.Record) { reportRecord(r.Topic, r.Partition, r.Offset) })
		consumer.AllowRebalance()
	}
	return nil
}

func franzMemberOptions(s settings) []kgo.Opt {
	reporter := func(kind string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) { reportMove(kind, moved) }
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(s.Address),
		kgo.ClientID(s.Name),
		kgo.ConsumerGroup(s.Group),
		kgo.ConsumeTopics(s.Subscription),
		kgo.SessionTimeout(s.session()),
		kgo.HeartbeatInterval(s.interval()),
		kgo.AutoCommitInterval(s.interval()),
		kgo.MetadataMinAge(s.interval()),
		kgo.MetadataMaxAge(s.interval()),
		// Otherwise a partition can be revoked while its records are being reported.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(reporter("assign")),
		kgo.OnPartitionsRevoked(reporter("revoke")),
		kgo.OnPartitionsLost(reporter("revoke")),
	}
	switch s.Rebalance {
	case "eager":
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	case "consumer":
		options = append(options, kgo.ServerSideBalancer())
	}
	if strings.HasPrefix(s.Subscription, "^") {
		options = append(options, kgo.ConsumeRegex())
	}
	if s.Instance != "" {
		options = append(options, kgo.InstanceID(s.Instance))
	}
	return options
}
