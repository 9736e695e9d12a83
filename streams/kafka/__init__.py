"""Kafka itself: settings, clients, topics and lag."""
