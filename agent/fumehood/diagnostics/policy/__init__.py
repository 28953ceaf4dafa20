"""What `fumehood policy` says about a policy: its problems, its rulings and its schema."""
