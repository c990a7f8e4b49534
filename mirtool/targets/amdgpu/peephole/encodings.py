"""Rules that choose shorter encodings."""
