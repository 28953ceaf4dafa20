"""The web page: its files in `static`, and the code that turns a conversation into what it shows."""
