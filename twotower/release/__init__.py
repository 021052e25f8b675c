"""What may go live: the gate, the release decision, rollbacks, and what prune may delete."""
