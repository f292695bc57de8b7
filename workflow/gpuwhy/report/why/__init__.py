"""What a claim rests on, as `gpuwhy why` and the report show it."""
