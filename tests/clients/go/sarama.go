package main

import (
	"context"
	"log"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) produce(r request) ([]int64, error) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	if err := config.Producer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return nil, err
	}
	producer, err := sarama.NewSyncProducer([]string{r.Address}, config)
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	var sent []*sarama.ProducerMessage
	for _, item := range r.Records {
		next := &sarama.ProducerMessage{
			Topic:     r.Topic,
			Partition: item.Partition,
			Key:       sarama.ByteEncoder(item.Key),
			Value:     sarama.ByteEncoder(item.Value),
		}
		for _, h := range item.Headers {
			next.Headers = append(next.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
		sent = append(sent, next)
	}
	err = producer.SendMessages(sent)
	var offsets []int64
	for _, item := range sent {
		offsets = append(offsets, item.Offset)
	}
	return offsets, err
}

func (saramaClient) consume(r request) ([]record, error) {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	connection, err := sarama.NewClient([]string{r.Address}, config)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	consumer, err := sarama.NewConsumerFromClient(connection)
	if err != nil {
		return nil, err
	}
	var records []record
	for partition := range r.Partitions {
		end, err := connection.GetOffset(r.Topic, partition, sarama.OffsetNewest)
		if err != nil {
			return nil, err
		}
		stream, err := consumer.ConsumePartition(r.Topic, partition, sarama.OffsetOldest)
		if err != nil {
			return nil, err
		}
		for next := int64(0); next < end; {
			select {
			case err := <-stream.Errors():
				return nil, err
			case item := <-stream.Messages():
				headers := []header{}
				for _, h := range item.Headers {
					headers = append(headers, header{string(h.Key), h.Value})
				}
				records = append(records, record{partition, item.Offset, item.Key, item.Value, headers})
				next = item.Offset + 1
			}
		}
		stream.AsyncClose()
	}
	return records, nil
}

func (saramaClient) member(ctx context.Context, s settings) error {
	config := sarama.NewConfig()
	config.ClientID = s.Name
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = s.interval()
	config.Consumer.Group.InstanceId = s.Instance
	config.Consumer.Group.Session.Timeout = s.session()
	config.Consumer.Group.Heartbeat.Interval = s.interval()
	if s.Rebalance == "cooperative" {
		strategy := sarama.NewBalanceStrategyCooperativeSticky()
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
	}
	group, err := sarama.NewConsumerGroup([]string{s.Address}, s.Group, config)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{s.Subscription}, saramaHandler{}); err != nil {
			log.Println(err)
		}
	}
	return group.Close()
}

type saramaHandler struct{}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

// ConsumeClaim runs for as long as the member owns the partition.
func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	owned := map[string][]int32{claim.Topic(): {claim.Partition()}}
	reportMove("assign", owned)
	defer reportMove("revoke", owned)
	for item := range claim.Messages() {
		reportRecord(item.Topic, item.Partition, item.Offset)
		session.MarkMessage(item, "")
	}
	return nil
}
