import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.slf4j.LoggerFactory;

/**
 * Calls Kafka's Java client for the Python tests, which hold the assertions. Each line of standard
 * input is a JSON request, answered by one line with a "result" or an "error". Bytes are base64.
 */
public final class Driver {
    static final ObjectMapper JSON = new ObjectMapper();
    static final int TIMEOUT_MS = 30_000;

    private final Records records = new Records();
    private final Transactions transactions = new Transactions();

    private Driver() {}

    public static void main(String[] arguments) throws IOException {
        // The log must find its stream before a tool's output is captured.
        LoggerFactory.getLogger(Driver.class);
        var driver = new Driver();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.write(JSON.writeValueAsBytes(driver.answer(JSON.readTree(line))));
            System.out.println();
        }
    }

    private Map<String, Object> answer(JsonNode request) {
        try {
            return Collections.singletonMap("result", perform(request));
        } catch (Exception thrown) {
            Throwable cause = thrown instanceof ExecutionException ? thrown.getCause() : thrown;
            return Map.of("error", cause.getClass().getSimpleName() + ": " + cause.getMessage());
        }
    }

    private Object perform(JsonNode request) throws Exception {
        String operation = request.get("operation").asText();
        String address = request.path("address").asText();
        String topic = request.path("topic").asText();
        switch (operation) {
            case "openProducer" -> records.openProducer(address, request.get("codec").asText());
            case "send" -> records.send(topic, request.get("records"));
            case "closeProducer" -> records.closeProducer();
            case "transact" -> transactions.perform(request);
            case "awaitOffsets" -> {
                return records.awaitOffsets();
            }
            case "share" -> {
                return Shares.work(request);
            }
            case "tool" -> {
                return Tools.run(request);
            }
            case "topicSettings" -> {
                return LogConfig.nonInternalConfigNames();
            }
            case "consume" -> {
                int partitions = request.get("partitions").asInt();
                return Records.consume(address, topic, partitions, request.get("isolation").asText());
            }
            default -> {
                return AdminCalls.perform(address, operation, topic, request);
            }
        }
        return null;
    }
}
