"""ringmill and Apache Kafka, as single nodes and as clusters."""
