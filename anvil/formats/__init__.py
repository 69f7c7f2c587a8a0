"""What anvil stores, as types. Every other package meets the others through these."""
