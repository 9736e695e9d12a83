"""What users write against: events, student ids, study files, messages and errors."""
