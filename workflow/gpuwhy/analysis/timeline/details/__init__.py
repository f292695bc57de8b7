"""What a diagnosis says beside its findings."""
