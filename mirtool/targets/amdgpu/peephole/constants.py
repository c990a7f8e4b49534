"""Rules that give each constant its cheapest place."""
