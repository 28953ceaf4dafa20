"""The tools that come with fumehood, one toolkit for each subject."""
