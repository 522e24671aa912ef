// Runs franz-go, sarama or kafka-go for the Python tests, which hold the assertions.
//
//	clients CLIENT produce|consume             see drivers/program.py
//	clients franz-go|sarama member SETTINGS    see groups/__init__.py
//	clients franz-go share                     see shares/__init__.py
//	clients franz-go transact                  see transactions/__init__.py
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

type record struct {
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []header `json:"headers"`
}

type request struct {
	Address, Topic, Codec, Isolation string
	Partitions                       int32
	Records                          []record
	Group                            string
	Count                            int
	Login                            *login
}

type settings struct {
	Address, Group, Name, Rebalance, Subscription, Instance string

	SessionMs  int `json:"session_ms"`
	IntervalMs int `json:"interval_ms"`
}

func (s settings) session() time.Duration  { return time.Duration(s.SessionMs) * time.Millisecond }
func (s settings) interval() time.Duration { return time.Duration(s.IntervalMs) * time.Millisecond }

type client interface {
	// produce returns the offset that each record was given.
	produce(request) ([]int64, error)
	consume(request) ([]record, error)
	// member leaves the group when the context ends.
	member(context.Context, settings) error
}

var errUsage = errors.New("usage: clients franz-go|sarama|kafka-go produce|consume|transact|member [SETTINGS]")

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(arguments []string) error {
	if len(arguments) < 2 {
		return errUsage
	}
	chosen := map[string]client{"franz-go": franzClient{}, "sarama": saramaClient{}, "kafka-go": kafkaGoClient{}}[arguments[0]]
	switch operation := arguments[1]; {
	case chosen == nil:
		return errUsage
	case operation == "produce":
		return answer(chosen.produce)
	case operation == "consume":
		return answer(chosen.consume)
	case operation == "share" && chosen == franzClient{}:
		return answer(share)
	case operation == "transact" && chosen == franzClient{}:
		return transact()
	case operation == "member" && len(arguments) == 3:
		var s settings
		if err := json.Unmarshal([]byte(arguments[2]), &s); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		return chosen.member(ctx, s)
	}
	return errUsage
}

func answer[T any](perform func(request) (T, error)) error {
	var r request
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		return err
	}
	result, err := perform(r)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

func reportMove(kind string, partitions map[string][]int32) {
	line := kind
	for topic, numbers := range partitions {
		for _, number := range numbers {
			line += fmt.Sprintf(" %s:%d", topic, number)
		}
	}
	fmt.Println(line)
}

func reportRecord(topic string, partition int32, offset int64) {
	fmt.Printf("record %s:%d %d\n", topic, partition, offset)
}
