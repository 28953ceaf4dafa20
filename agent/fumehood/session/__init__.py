"""A session gives one caller a gate and a sandbox. Every front end runs cells and tools through one."""
