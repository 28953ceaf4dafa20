"""General helpers that know nothing of the rest of fumehood."""
