import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Transactional producers, one step at a time. See transactions/__init__.py. */
final class Transactions {
    private final Map<Long, KafkaProducer<String, String>> producers = new HashMap<>();

    void perform(JsonNode request) throws Exception {
        long handle = request.get("handle").asLong();
        String address = request.get("address").asText();
        String name = request.get("name").asText();
        int number = request.get("number").asInt();
        var producer = producers.computeIfAbsent(handle, unused -> open(address, name, request));
        String step = request.get("step").asText();
        switch (step) {
            case "init" -> producer.initTransactions();
            case "begin" -> producer.beginTransaction();
            case "send" -> {
                String value = request.get("value").asText();
                producer.send(new ProducerRecord<>(name, number, null, value)).get();
            }
            case "advance" -> {
                var input = new TopicPartition(request.get("source").asText(), 0);
                var offsets = Map.of(input, new OffsetAndMetadata(number));
                producer.sendOffsetsToTransaction(offsets, group(address, name));
            }
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "close" -> producers.remove(handle).close(Duration.ZERO);
            default -> throw new IllegalArgumentException("no step " + step);
        }
    }

    private static KafkaProducer<String, String> open(String address, String name, JsonNode request) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", address,
                "transactional.id", name,
                "transaction.timeout.ms", request.get("timeout_ms").asInt(),
                "max.block.ms", Driver.TIMEOUT_MS);
        return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }

    private static ConsumerGroupMetadata group(String address, String name) {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "group.id", name);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(config, text, text)) {
            return consumer.groupMetadata();
        }
    }
}
