"""The process that holds the variables and runs the cells."""
