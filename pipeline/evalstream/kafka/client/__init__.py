"""The one layer that talks to Kafka through librdkafka."""
