"""`anvil demo`: fetches a real engine and model, and writes an ordinary campaign for them."""
