import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.CreateTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicCollection;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.config.ConfigResource;

/** One AdminClient call for each request, with its result as plain maps and lists. */
final class AdminCalls {
    private AdminCalls() {}

    static Object perform(String address, String operation, String topic, JsonNode request)
            throws Exception {
        Map<String, Object> config =
                Map.of("bootstrap.servers", address, "default.api.timeout.ms", Driver.TIMEOUT_MS);
        var partition = new TopicPartition(topic, request.path("partition").asInt());
        try (Admin admin = Admin.create(config)) {
            return switch (operation) {
                case "describeCluster" -> describeCluster(admin);
                case "createTopic" -> createTopic(admin, topic, request);
                case "listTopics" -> admin.listTopics().names().get().stream().sorted().toList();
                case "describeTopic" -> describeTopic(admin, topic);
                case "deleteTopic" -> admin.deleteTopics(List.of(topic)).all().get();
                case "deleteTopicById" -> {
                    var ids = List.of(Uuid.fromString(request.get("id").asText()));
                    yield admin.deleteTopics(TopicCollection.ofTopicIds(ids)).all().get();
                }
                case "createPartitions" -> {
                    var total = NewPartitions.increaseTo(request.get("total").asInt());
                    yield admin.createPartitions(Map.of(topic, total)).all().get();
                }
                case "deleteRecords" -> {
                    var before = RecordsToDelete.beforeOffset(request.get("before").asLong());
                    var results = admin.deleteRecords(Map.of(partition, before)).lowWatermarks();
                    yield results.get(partition).get().lowWatermark();
                }
                case "listOffset" -> {
                    var results = admin.listOffsets(Map.of(partition, spec(request.get("at"))));
                    yield results.partitionResult(partition).get().offset();
                }
                case "describeConfigs" -> {
                    var type = ConfigResource.Type.valueOf(request.get("type").asText());
                    var resource = new ConfigResource(type, request.get("name").asText());
                    yield entries(admin.describeConfigs(List.of(resource)).all().get().get(resource));
                }
                default -> throw new IllegalArgumentException("no operation " + operation);
            };
        }
    }

    private static Object describeCluster(Admin admin) throws Exception {
        var cluster = admin.describeCluster();
        var nodes = cluster.nodes().get().stream()
                .map(node -> List.of(node.id(), node.host() + ":" + node.port(), "" + node.rack()))
                .toList();
        int controller = cluster.controller().get().id();
        return Map.of("id", cluster.clusterId().get(), "controller", controller, "nodes", nodes);
    }

    private static Object createTopic(Admin admin, String topic, JsonNode request) throws Exception {
        var partitions = Optional.ofNullable(request.get("partitions")).map(JsonNode::intValue);
        var replicas = Optional.ofNullable(request.get("replicas")).map(JsonNode::shortValue);
        var configs = new HashMap<String, String>();
        for (var config : request.path("configs").properties()) {
            configs.put(config.getKey(), config.getValue().asText());
        }
        var options = new CreateTopicsOptions().validateOnly(request.path("dryRun").asBoolean());
        var newTopic = new NewTopic(topic, partitions, replicas).configs(configs);
        var created = admin.createTopics(List.of(newTopic), options);
        return Map.of(
                "id", created.topicId(topic).get().toString(),
                "partitions", created.numPartitions(topic).get(),
                "replicas", created.replicationFactor(topic).get(),
                "configs", entries(created.config(topic).get()));
    }

    private static Object describeTopic(Admin admin, String topic) throws Exception {
        var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
        var partitions = described.partitions().stream().map(AdminCalls::placement).toList();
        return Map.of("id", described.topicId().toString(), "partitions", partitions);
    }

    private static Object placement(TopicPartitionInfo partition) {
        return Map.of(
                "leader", partition.leader().id(),
                "replicas", partition.replicas().stream().map(Node::id).toList(),
                "isr", partition.isr().stream().map(Node::id).toList());
    }

    private static OffsetSpec spec(JsonNode at) {
        return switch (at.asText()) {
            case "earliest" -> OffsetSpec.earliest();
            case "latest" -> OffsetSpec.latest();
            default -> OffsetSpec.forTimestamp(at.asLong());
        };
    }

    private static Map<String, List<String>> entries(Config config) {
        var entries = new HashMap<String, List<String>>();
        for (var entry : config.entries()) {
            entries.put(entry.name(), List.of("" + entry.value(), entry.source().name()));
        }
        return entries;
    }
}
