"""A trace as a cost model: its events, what each waits for, and what each costs by itself."""
