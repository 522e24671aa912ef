import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a share group. See shares/__init__.py. */
final class Shares {
    private Shares() {}

    static List<List<Long>> work(JsonNode request) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", request.get("address").asText(),
                "group.id", request.get("group").asText(),
                "share.acknowledgement.mode", "explicit",
                "share.acquire.mode", request.path("mode").asText("batch_optimized"),
                "max.poll.records", request.path("records_max").asInt(500));
        var deliveries = new ArrayList<List<Long>>();
        var renewed = new HashSet<Long>();
        long deadline = System.currentTimeMillis() + Driver.TIMEOUT_MS;
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(request.get("topic").asText()));
            while (deliveries.size() < request.get("count").asInt() && System.currentTimeMillis() < deadline) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    short count = record.deliveryCount().orElseThrow();
                    char verdict = record.value().charAt(count - 1);
                    if (verdict == 'n' && renewed.add(record.offset())) {
                        consumer.acknowledge(record, AcknowledgeType.RENEW);
                        continue;
                    }
                    deliveries.add(List.of(record.offset(), (long) count));
                    switch (verdict) {
                        case 'r' -> consumer.acknowledge(record, AcknowledgeType.RELEASE);
                        case 'j' -> consumer.acknowledge(record, AcknowledgeType.REJECT);
                        case 'x' -> {}
                        default -> consumer.acknowledge(record, AcknowledgeType.ACCEPT);
                    }
                }
                for (var failure : consumer.commitSync().values()) {
                    if (failure.isPresent()) {
                        throw failure.get();
                    }
                }
            }
        }
        return deliveries;
    }
}
