import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A group member. {@code groups/__init__.py} says what it does. */
public final class Member implements ConsumerRebalanceListener {
    private volatile boolean leaving;

    private Member() {}

    public static void main(String[] arguments) throws IOException {
        var member = new Member();
        var status = new CompletableFuture<Integer>();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            member.leaving = true;
            Runtime.getRuntime().halt(status.join());
        }));
        try {
            member.consume(Driver.JSON.readTree(arguments[0]));
            status.complete(0);
        } catch (RuntimeException thrown) {
            thrown.printStackTrace();
        } finally {
            status.complete(1);
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assign", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoke", partitions);
    }

    private void consume(JsonNode settings) {
        var bytes = new ByteArrayDeserializer();
        String subscription = settings.get("subscription").asText();
        try (var consumer = new KafkaConsumer<>(config(settings), bytes, bytes)) {
            if (!subscription.startsWith("^")) {
                consumer.subscribe(List.of(subscription), this);
            } else if (settings.get("rebalance").asText().equals("consumer")) {
                // The broker matches this one.
                consumer.subscribe(new SubscriptionPattern(subscription), this);
            } else {
                consumer.subscribe(Pattern.compile(subscription), this);
            }
            while (!leaving) {
                for (var r : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println("record " + r.topic() + ":" + r.partition() + " " + r.offset());
                }
            }
        }
    }

    private static Map<String, Object> config(JsonNode settings) {
        int interval = settings.get("interval_ms").asInt();
        var config = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", settings.get("address").asText(),
                "group.id", settings.get("group").asText(),
                "client.id", settings.get("name").asText(),
                "auto.offset.reset", "earliest",
                "auto.commit.interval.ms", interval,
                "metadata.max.age.ms", interval));
        if (!settings.get("instance").asText().isEmpty()) {
            config.put("group.instance.id", settings.get("instance").asText());
        }
        String rebalance = settings.get("rebalance").asText();
        if (rebalance.equals("consumer")) {
            config.put("group.protocol", "consumer");
        } else {
            var assignor = rebalance.equals("eager") ? RangeAssignor.class : CooperativeStickyAssignor.class;
            config.put("group.protocol", "classic");
            config.put("partition.assignment.strategy", assignor.getName());
            config.put("session.timeout.ms", settings.get("session_ms").asInt());
            config.put("heartbeat.interval.ms", interval);
        }
        return config;
    }

    private static void report(String kind, Collection<TopicPartition> partitions) {
        var line = new StringBuilder(kind);
        partitions.forEach(p -> line.append(" " + p.topic() + ":" + p.partition()));
        System.out.println(line);
    }
}
