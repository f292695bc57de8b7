"""Put right what is certain in a damaged trace, and mark what is missing from it."""
