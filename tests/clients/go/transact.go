package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type step struct {
	Step, Address, Name, Source, Value string

	Number    int32
	TimeoutMs int `json:"timeout_ms"`
}

// franz-go sends offsets only for a member of a group, so the producer is one.
type transactor struct {
	session *kgo.GroupTransactSession
}

// transact answers each step with a line that holds its error, or is empty.
func transact() error {
	var t transactor
	for steps := json.NewDecoder(os.Stdin); steps.More(); {
		var s step
		if err := steps.Decode(&s); err != nil {
			return err
		}
		if err := t.perform(context.Background(), s); err != nil {
			fmt.Printf("%q", err)
		}
		fmt.Println()
	}
	return nil
}

func (t *transactor) perform(ctx context.Context, s step) error {
	switch s.Step {
	case "init":
		return t.open(ctx, s)
	case "begin":
		return t.session.Begin()
	case "send":
		sent := &kgo.Record{Topic: s.Name, Partition: s.Number, Value: []byte(s.Value)}
		return t.session.ProduceSync(ctx, sent).FirstErr()
	case "advance":
		return t.readUpTo(ctx, s.Source, int64(s.Number))
	case "commit", "abort":
		wanted := s.Step == "commit"
		committed, err := t.session.End(ctx, kgo.TransactionEndTry(wanted))
		if err == nil && committed != wanted {
			return errors.New("aborted instead")
		}
		return err
	}
	return fmt.Errorf("no step %s", s.Step)
}

func (t *transactor) open(ctx context.Context, s step) (err error) {
	t.session, err = kgo.NewGroupTransactSession(
		kgo.SeedBrokers(s.Address),
		kgo.TransactionalID(s.Name),
		kgo.TransactionTimeout(time.Duration(s.TimeoutMs)*time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(s.Name),
		kgo.FetchMaxWait(100*time.Millisecond),
	)
	if err == nil {
		_, _, err = t.session.Client().ProducerID(ctx)
	}
	return err
}

func (t *transactor) readUpTo(ctx context.Context, topic string, end int64) error {
	t.session.Client().AddConsumeTopics(topic)
	for {
		fetches := t.session.PollRecords(ctx, 1)
		if err := fetches.Err(); err != nil {
			return err
		}
		if read := fetches.Records(); len(read) > 0 && read[0].Offset+1 >= end {
			return nil
		}
	}
}
