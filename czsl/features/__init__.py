"""What the frozen towers give for photos and prompts: its extraction, store and alignment."""
