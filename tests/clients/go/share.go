package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// share is a member of a share group. See shares/__init__.py.
func share(r request) ([][2]int64, error) {
	var failures []error
	noteFailure := func(_ *kgo.Client, results kgo.ShareAckResults) {
		for _, result := range results {
			failures = append(failures, result.Err)
		}
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Address), kgo.ShareGroup(r.Group), kgo.ConsumeTopics(r.Topic),
		kgo.FetchMaxWait(100*time.Millisecond), kgo.ShareAckCallback(noteFailure))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	verdicts := map[byte]kgo.AckStatus{'a': kgo.AckAccept, 'n': kgo.AckAccept, 'r': kgo.AckRelease, 'j': kgo.AckReject}
	var deliveries [][2]int64
	for len(deliveries) < r.Count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			verdict := record.Value[record.DeliveryCount()-1]
			if verdict == 'n' {
				record.Ack(kgo.AckRenew)
				if err := client.FlushAcks(ctx); err != nil {
					return nil, err
				}
			}
			deliveries = append(deliveries, [2]int64{record.Offset, int64(record.DeliveryCount())})
			record.Ack(verdicts[verdict])
		}
		if err := client.FlushAcks(ctx); err != nil {
			return nil, err
		}
	}
	return deliveries, errors.Join(failures...)
}
