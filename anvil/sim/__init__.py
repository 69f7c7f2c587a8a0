"""A simulated OpenAI-compatible engine with known truth. It runs no model, and says so."""
