"""What a student did: the event contract, studies, the 142 features, log readers and the warehouse."""
