"""HTTP for tutors without a Kafka client."""
