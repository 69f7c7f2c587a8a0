"""The host: the processes that anvil starts on it, and facts about it."""
