"""The bundle: its object store, journals and seal, and the audit of them."""
