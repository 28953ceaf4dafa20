"""Serves OpenAI's Responses. Each is one turn of the agent, in a container if it has the code interpreter."""
