"""The local stack: Apache Kafka, MLflow and the services, as supervised processes on loopback."""
