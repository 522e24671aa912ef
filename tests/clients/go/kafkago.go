package main

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGoClient struct{}

func (kafkaGoClient) produce(r request) ([]int64, error) {
	offsets := make([]int64, len(r.Records))
	writer := kafka.Writer{
		Addr:         kafka.TCP(r.Address),
		Topic:        r.Topic,
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: 50 * time.Millisecond,
		Balancer: kafka.BalancerFunc(func(item kafka.Message, _ ...int) int {
			return int(r.Records[item.WriterData.(int)].Partition)
		}),
		Completion: func(items []kafka.Message, _ error) {
			for _, item := range items {
				offsets[item.WriterData.(int)] = item.Offset
			}
		},
	}
	if err := writer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return nil, err
	}
	var sent []kafka.Message
	for index, item := range r.Records {
		next := kafka.Message{Key: item.Key, Value: item.Value, WriterData: index}
		for _, h := range item.Headers {
			next.Headers = append(next.Headers, kafka.Header{Key: h.Key, Value: h.Value})
		}
		sent = append(sent, next)
	}
	err := writer.WriteMessages(context.Background(), sent...)
	return offsets, errors.Join(err, writer.Close())
}

func (kafkaGoClient) consume(r request) ([]record, error) {
	var records []record
	for partition := range r.Partitions {
		reader := kafka.NewReader(kafka.ReaderConfig{
			Brokers:   []string{r.Address},
			Topic:     r.Topic,
			Partition: int(partition),
		})
		for more := true; more; {
			item, err := reader.ReadMessage(context.Background())
			if err != nil {
				return nil, err
			}
			headers := []header{}
			for _, h := range item.Headers {
				headers = append(headers, header{h.Key, h.Value})
			}
			records = append(records, record{partition, item.Offset, item.Key, item.Value, headers})
			more = item.Offset+1 < item.HighWaterMark
		}
	}
	return records, nil
}

func (kafkaGoClient) member(context.Context, settings) error {
	return errors.New("kafka-go is not tested in groups")
}
