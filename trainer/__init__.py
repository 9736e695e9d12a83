"""From finished episodes to a new policy: corpus, reward inference, learners and evaluation."""
