import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Produces and consumes. The producer outlives a request, so a broker can restart under it. */
final class Records {
    record Header(String key, byte[] value) {}

    record Item(int partition, long offset, byte[] key, byte[] value, List<Header> headers) {}

    private KafkaProducer<byte[], byte[]> producer;
    private final List<Future<RecordMetadata>> sent = new ArrayList<>();

    void openProducer(String address, String codec) {
        closeProducer();
        Map<String, Object> config = Map.of("bootstrap.servers", address, "compression.type", codec);
        producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    }

    void send(String topic, JsonNode items) {
        for (Item item : Driver.JSON.convertValue(items, Item[].class)) {
            var record = new ProducerRecord<>(topic, item.partition(), item.key(), item.value());
            item.headers().forEach(header -> record.headers().add(header.key(), header.value()));
            sent.add(producer.send(record));
        }
    }

    List<Long> awaitOffsets() throws Exception {
        var offsets = new ArrayList<Long>();
        for (var acknowledgement : sent) {
            offsets.add(acknowledgement.get(Driver.TIMEOUT_MS, TimeUnit.MILLISECONDS).offset());
        }
        sent.clear();
        return offsets;
    }

    void closeProducer() {
        if (producer != null) {
            producer.close(Duration.ZERO);
            producer = null;
        }
        sent.clear();
    }

    static List<Item> consume(String address, String topic, int partitions, String isolation)
            throws TimeoutException {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "isolation.level", isolation);
        var bytes = new ByteArrayDeserializer();
        var assigned =
                IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(topic, p)).toList();
        var deadline = Instant.now().plusMillis(Driver.TIMEOUT_MS);
        var items = new ArrayList<Item>();
        try (var consumer = new KafkaConsumer<>(config, bytes, bytes)) {
            consumer.assign(assigned);
            consumer.seekToBeginning(assigned);
            var ends = consumer.endOffsets(assigned);
            while (assigned.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                if (Instant.now().isAfter(deadline)) {
                    throw new TimeoutException(items.size() + " records read, short of " + ends);
                }
                for (var r : consumer.poll(Duration.ofMillis(100))) {
                    var headers = Stream.of(r.headers().toArray())
                            .map(header -> new Header(header.key(), header.value()))
                            .toList();
                    items.add(new Item(r.partition(), r.offset(), r.key(), r.value(), headers));
                }
            }
        }
        return items;
    }
}
