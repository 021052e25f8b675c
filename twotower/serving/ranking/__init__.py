"""What may follow the search: the ranker or a scorer, diversity, and reasons."""
