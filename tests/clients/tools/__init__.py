"""A script of Kafka's command-line tools, which can be run against any broker."""
